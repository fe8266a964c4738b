import * as operations from './operations';
import { Transcript } from './transcript';
import { Transport } from './transport';

/**
 * @typedef {import('./transport').Grant} Grant
 * @typedef {object} Options
 * @property {string} url
 * @property {string} conversationId
 * @property {Grant} grant
 * @property {() => Promise<Grant>} renew
 * @property {() => void} onChange
 * @property {(action: {action: string, arguments: unknown}) => void} onAction Called once for each custom action.
 * @property {() => void} onWrite Called when the agent may have changed records.
 */

const BUSY_POLL_MS = 1500;
const IDLE_POLL_MS = 10000;
const FIRST_RETRY_MS = 500;
const LAST_RETRY_MS = 60000;
const WRITES = /^(salesforce_(create|update|upsert|delete)$|flow_|apex_)/;

/** One open conversation. It streams over a WebSocket, and polls whenever it has none. */
export class Session {
  transcript = new Transcript();
  /** @type {string | null} */
  handover = null;
  /** @type {string | undefined} The cursor of messages that are older than those shown. */
  earlier;
  /** @type {unknown} Why the last refresh failed, until one works. */
  trouble;

  _options;
  _transport;
  _closed = false;
  _streaming = false;
  /** The stream starts at the first event of all, so it may begin with runs that are older than the snapshot's. */
  _inHistory = false;
  _retryMs = FIRST_RETRY_MS;
  /** @type {string | undefined} */
  _cursor;
  /** @type {(() => void) | undefined} */
  _unsubscribe;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  _pollTimer;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  _retryTimer;
  /** @type {Set<string>} Runs whose actions have all been raised, or were before this page opened. */
  _settled = new Set();
  /** @type {Map<string, number>} How many actions of each run have been raised. */
  _raised = new Map();
  /** @type {Set<string>} */
  _writes = new Set();
  /** @type {Map<string, {runId: string, name: string, description: string}>} */
  _secrets = new Map();
  /** @type {{text: string, files: File[], key: string} | undefined} */
  _unconfirmed;

  /** @param {Options} options */
  constructor(options) {
    this._options = options;
    this._transport = new Transport(options.url, options.grant, options.renew);
  }

  async open() {
    const { pageInfo } = await this._snapshot();
    this.earlier = pageInfo.hasNextPage ? pageInfo.endCursor : undefined;
    const ended = this.transcript.orderedRuns.filter((run) => run.endedAt);
    for (const run of ended) this._settled.add(run.id);
    this._inHistory = this.transcript.runs.size > 0;
    this._takeNewWrites();
    const last = ended[ended.length - 1];
    if (last?.toolCalls.length) await this._catchUp(last.id);
    this._connect();
    this._schedulePoll();
    this._changed();
  }

  close() {
    this._closed = true;
    clearTimeout(this._pollTimer);
    clearTimeout(this._retryTimer);
    this._unsubscribe?.();
    this._transport.close();
  }

  get activeRuns() {
    return this.transcript.orderedRuns.filter((run) => !run.endedAt);
  }

  /** What the newest run asks for. A later message withdraws the request. */
  get secrets() {
    const newest = this.transcript.orderedRuns.pop();
    return [...this._secrets.values()].filter(({ runId }) => runId === newest?.id);
  }

  /**
   * Sending the same again after a failure reuses its idempotency key, since the first may have arrived.
   * @param {string} text
   * @param {File[]} files
   */
  async send(text, files = []) {
    const last = this._unconfirmed;
    const same =
      last?.text === text && last.files.length === files.length && files.every((file) => last.files.includes(file));
    const key = same ? last.key : crypto.getRandomValues(new Uint32Array(4)).join('-');
    this._unconfirmed = { text, files, key };
    const { run } = await this._call(operations.SEND, { text, key }, files);
    this._unconfirmed = undefined;
    this.transcript.putRun(run);
    await this.refresh();
  }

  async cancel() {
    await Promise.all(this.activeRuns.map(({ id }) => this._transport.call(operations.CANCEL, { runId: id })));
    await this.refresh();
  }

  /**
   * @param {string} runId
   * @param {'UP' | 'DOWN' | null} rating
   * @param {string} [comment]
   */
  async rate(runId, rating, comment) {
    this.transcript.putRun((await this._transport.call(operations.RATE, { runId, rating, comment })).run);
    this._changed();
  }

  /**
   * @param {string} id
   * @param {string} text
   */
  async saveDraft(id, text) {
    this.transcript.files.set(id, (await this._transport.call(operations.SAVE_DRAFT, { id, text })).file);
    this._changed();
  }

  /**
   * @param {string} name
   * @param {string} value
   */
  async provideSecret(name, value) {
    const others = this.secrets.filter((secret) => secret.name !== name);
    const { run } = await this._call(operations.PROVIDE_SECRET, { name, value });
    this._secrets.delete(name);
    for (const secret of others) secret.runId = run.id;
    this.transcript.putRun(run);
    await this.refresh();
  }

  /** @param {{downloadPath: string}} file */
  download(file) {
    return this._transport.download(file.downloadPath);
  }

  async loadEarlier() {
    const { nodes, pageInfo } = (await this._call(operations.EARLIER, { after: this.earlier })).messages;
    this._putMessages(nodes);
    this.earlier = pageInfo.hasNextPage ? pageInfo.endCursor : undefined;
    this._changed();
  }

  /** Never fails: trouble is shown, and tried again. */
  async refresh() {
    if (this._closed) return;
    try {
      await this._snapshot();
      const missed = this.transcript.orderedRuns.filter((run) => run.endedAt && !this._settled.has(run.id));
      if (!this._streaming)
        await Promise.all(
          missed.map((run) => (run.toolCalls.length ? this._catchUp(run.id) : this._settled.add(run.id))),
        );
      this.trouble = undefined;
    } catch (error) {
      this.trouble = error;
    }
    this._schedulePoll();
    this._changed();
  }

  /**
   * @param {string} query
   * @param {Record<string, unknown>} [variables]
   * @param {File[]} [files]
   */
  _call(query, variables, files) {
    return this._transport.call(query, { conversationId: this._options.conversationId, ...variables }, files);
  }

  async _snapshot() {
    const { handover, runs, messages, files } = await this._call(operations.SNAPSHOT);
    this.handover = handover;
    this._putMessages(messages.nodes);
    for (const run of runs.nodes.reverse()) this.transcript.putRun(run);
    for (const file of files) this.transcript.files.set(file.id, file);
    return messages;
  }

  /** @param {import('./transcript').Message[]} newestFirst */
  _putMessages(newestFirst) {
    for (const message of newestFirst.reverse()) this.transcript.messages.set(message.id, message);
  }

  /**
   * Reads what an ended run asked of the page, which only its events hold.
   * @param {string} runId
   */
  async _catchUp(runId) {
    const events = await this._transport.replay(operations.RUN_REQUESTS, { runId });
    const actions = events.filter((event) => event.__typename === 'ActionRequested');
    const secrets = events.filter((event) => event.__typename === 'SecretRequested');
    for (const event of [...actions.slice(this._raised.get(runId) ?? 0), ...secrets]) this._request(event);
    this._settled.add(runId);
  }

  /** @param {any} event */
  _request(event) {
    const { __typename: type, runId, name, description } = event;
    if (type === 'SecretRequested') this._secrets.set(name, { runId, name, description });
    if (type !== 'ActionRequested' || this._settled.has(runId) || this._closed) return;
    this._raised.set(runId, (this._raised.get(runId) ?? 0) + 1);
    this._options.onAction({ action: event.action, arguments: event.arguments });
  }

  _connect() {
    if (this._closed) return;
    const variables = { conversationId: this._options.conversationId, after: this._cursor };
    try {
      this._unsubscribe = this._transport.subscribe(operations.EVENTS, variables, {
        onOpen: () => (this._streaming = true),
        onEvent: (event) => this._receive(event),
        onClose: (refused) => this._reconnect(refused),
      });
    } catch {
      // The page's security policy forbids the socket, and will go on doing so. Polling takes its place.
    }
  }

  /** @param {boolean} refused */
  _reconnect(refused) {
    this._streaming = false;
    this._schedulePoll();
    const retry = async () => {
      if (refused) await this._transport.renew().catch((error) => (this.trouble = error));
      this._connect();
    };
    this._retryTimer = setTimeout(retry, this._retryMs * (1 + Math.random() / 2));
    this._retryMs = Math.min(this._retryMs * 2, LAST_RETRY_MS);
  }

  /** @param {any} event */
  _receive(event) {
    const { __typename: type, runId } = event;
    this._cursor = event.cursor;
    this._retryMs = FIRST_RETRY_MS;
    if (this.transcript.runs.has(runId)) this._inHistory = false;
    if (this._inHistory) return;
    if (event.message?.author === 'TEAMMATE') {
      // It may come long after its run has ended, and it moves the handover on.
      if (!this.transcript.messages.has(event.message.id)) this.refresh();
      return;
    }
    if (this._settled.has(runId)) return;
    this.transcript.apply(event);
    this._request(event);
    if (type === 'RunEnded') this._settled.add(runId);
    if (type === 'RunEnded' || type === 'ApprovalRequested') this.refresh();
    this._changed();
  }

  /** With a socket it still looks now and then: a handover or someone else's decision has no event. */
  _schedulePoll() {
    clearTimeout(this._pollTimer);
    if (this._closed) return;
    const working = this.activeRuns.some((run) => run.status !== 'WAITING');
    const needed =
      !this._streaming ||
      this.trouble ||
      this.activeRuns.length ||
      ['WAITING', 'ANSWERED'].includes(this.handover ?? '');
    const delay = working && !this._streaming && !this.trouble ? BUSY_POLL_MS : IDLE_POLL_MS;
    if (needed) this._pollTimer = setTimeout(() => this.refresh(), delay);
  }

  _takeNewWrites() {
    const before = this._writes.size;
    for (const { id: runId, toolCalls } of this.transcript.runs.values()) {
      for (const { id, tool, outcome } of toolCalls) {
        // A failed write may still have changed some of its records.
        if (WRITES.test(tool) && ['OK', 'FAILED', 'UNKNOWN'].includes(outcome ?? ''))
          this._writes.add(`${runId} ${id}`);
      }
    }
    return this._writes.size > before;
  }

  _changed() {
    if (this._closed) return;
    if (this._takeNewWrites()) this._options.onWrite();
    this._options.onChange();
  }
}
