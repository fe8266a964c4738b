/**
 * @typedef {{id: string, author: string, text: string, attachments: string[], createdAt: string}} Message
 * @typedef {{id: string, tool: string, outcome: string | null}} Call
 * @typedef {{id: string, name: string, kind: string, downloadPath: string, createdAt: string}} ChatFile
 * @typedef {{id: string, status: string, toolCalls: Call[], pendingApprovals: {id: string}[], createdAt?: string,
 *   endedAt?: string | null}} Run
 * @typedef {{key: string, at: number, message?: Message, file?: ChatFile, run?: Run, text?: string}} Entry
 */

/** What is known of a conversation. Snapshots and events overlap and race, so each fact may come twice or late. */
export class Transcript {
  /** @type {Map<string, Message>} */
  messages = new Map();
  /** @type {Map<string, ChatFile>} */
  files = new Map();
  /** @type {Map<string, Run>} */
  runs = new Map();
  /** @type {Map<string, string>} The unfinished reply of each run. */
  partial = new Map();

  /** @param {Run} run */
  putRun(run) {
    const known = this.runs.get(run.id);
    if (known?.endedAt && !run.endedAt) return;
    this.runs.set(run.id, { ...run, toolCalls: mergeCalls(known?.toolCalls ?? [], run.toolCalls) });
    if (run.endedAt) this.partial.delete(run.id);
  }

  /** @param {any} event */
  apply(event) {
    const { runId } = event;
    /** @type {Run} */
    const run = this.runs.get(runId) ?? { id: runId, status: 'RUNNING', toolCalls: [], pendingApprovals: [] };
    this.runs.set(runId, run);
    switch (event.__typename) {
      case 'TextDelta':
        if (!run.endedAt) this.partial.set(runId, (this.partial.get(runId) ?? '') + event.text);
        break;
      case 'TextReset':
        this.partial.delete(runId);
        break;
      case 'MessageAdded':
        this.messages.set(event.message.id, event.message);
        if (event.message.author === 'AGENT') this.partial.delete(runId);
        break;
      case 'ToolStarted':
      case 'ToolFinished':
        this.putRun({ ...run, toolCalls: [event.call] });
        break;
      case 'FileAdded':
        // An event that is replayed must not undo an edit to a draft.
        if (!this.files.has(event.file.id)) this.files.set(event.file.id, event.file);
        break;
      case 'RunEnded':
        if (!run.endedAt) this.putRun(event.run);
        break;
      default:
    }
  }

  /** Oldest first. */
  get orderedRuns() {
    return [...this.runs.values()].sort((a, b) => time(a.createdAt) - time(b.createdAt));
  }

  /** @returns {Entry[]} In the order shown: a run follows its reply, and unfinished runs come last. */
  get entries() {
    return [
      ...[...this.messages.values()].map((message) => ({ key: message.id, at: time(message.createdAt), message })),
      ...[...this.files.values()].map((file) => ({ key: file.id, at: time(file.createdAt), file })),
      ...this.orderedRuns.map((run) => ({ key: run.id, at: time(run.endedAt), run, text: this.partial.get(run.id) })),
    ].sort((a, b) => a.at - b.at);
  }
}

/** @param {string | null | undefined} stamp */
function time(stamp) {
  return stamp ? Date.parse(stamp) : Number.MAX_SAFE_INTEGER;
}

/**
 * @param {Call[]} known
 * @param {Call[]} fresh
 */
function mergeCalls(known, fresh) {
  const calls = new Map(known.map((call) => [call.id, call]));
  for (const call of fresh) {
    if (call.outcome || !calls.has(call.id)) calls.set(call.id, call);
  }
  return [...calls.values()];
}
