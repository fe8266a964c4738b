// A caller as the docs ask for one: it retries with an idempotency key, and resumes by cursor.

import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';

/** A server that is silent for this long is given up for another. */
const SILENCE_MS = 4000;
const RETRY_MS = 200;
const PATIENCE_MS = 120_000;

const START = `mutation ($input: ConversationStartInput!) {
  conversationStart(input: $input) { run { id } userErrors { message } }
}`;
const FOLLOW = `subscription ($runId: ID!, $after: String) {
  runEvents(runId: $runId, after: $after) {
    __typename
    cursor
    ... on TextDelta { text }
    ... on MessageAdded { message { author text } }
    ... on RunEnded { run { status stopReason error } }
  }
}`;

interface Ending {
  status: string;
  stopReason: string | null;
  error: string | null;
}

type RunEvent = { cursor: string } & (
  | { __typename: 'TextDelta'; text: string }
  | { __typename: 'TextReset' }
  | { __typename: 'MessageAdded'; message: { author: string; text: string } }
  | { __typename: 'RunEnded'; run: Ending }
);

export interface Watched extends Ending {
  /** The agent's messages. */
  replies: string[];
  /** What the deltas added up to, just before each reset or message. */
  drafts: string[];
  firstDeltaAt?: number;
  connections: number;
}

/** Tries until `attempt` gives something. Only a failed assertion ends it early. */
async function persist<T>(what: string, attempt: () => Promise<T | undefined>): Promise<T> {
  let cause: unknown;
  for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline; await sleep(RETRY_MS)) {
    try {
      const result = await attempt();
      if (result !== undefined) return result;
    } catch (error) {
      if (error instanceof assert.AssertionError) throw error;
      cause = error;
    }
  }
  throw new Error(`gave up on ${what}`, { cause });
}

export class Caller {
  constructor(private readonly key: string) {}

  private async post(url: string, accept: string, operation: object, signal: AbortSignal) {
    const headers = { authorization: `Bearer ${this.key}`, 'content-type': 'application/json', accept };
    const body = JSON.stringify(operation);
    const response = await fetch(`${url}/graphql`, { method: 'POST', headers, body, signal });
    assert.notEqual(response.status, 401, 'a good key was refused');
    if (!response.ok || !response.body) throw new Error(`HTTP ${response.status}: ${await response.text()}`);
    return response.body;
  }

  /** Gives the run's id, once some server has acknowledged the message. */
  send(pick: () => string, agentId: string, message: string): Promise<string> {
    const operation = { query: START, variables: { input: { agentId, message, idempotencyKey: message } } };
    return persist(`sending ${message}`, async () => {
      const body = await this.post(pick(), 'application/json', operation, AbortSignal.timeout(SILENCE_MS));
      const { data, errors } = (await new Response(body).json()) as {
        data: { conversationStart: { run: { id: string }; userErrors: unknown[] } };
        errors?: unknown;
      };
      if (errors) throw new Error(JSON.stringify(errors));
      assert.deepEqual(data.conversationStart.userErrors, []);
      return data.conversationStart.run.id;
    });
  }

  private async *events(url: string, runId: string, after?: string): AsyncGenerator<RunEvent> {
    const abort = new AbortController();
    const silence = setTimeout(() => abort.abort(), SILENCE_MS);
    try {
      const operation = { query: FOLLOW, variables: { runId, after } };
      const body = await this.post(url, 'text/event-stream', operation, abort.signal);
      const reader = body.pipeThrough(new TextDecoderStream()).getReader();
      let rest = '';
      for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
        silence.refresh();
        const lines = (rest + chunk.value).split('\n');
        rest = lines.pop() ?? '';
        for (const line of lines.filter((line) => /^data: ?\{/.test(line))) {
          const { data, errors } = JSON.parse(line.slice(5)) as { data: { runEvents: RunEvent }; errors?: unknown };
          if (errors) throw new Error(JSON.stringify(errors));
          yield data.runEvents;
        }
      }
    } finally {
      clearTimeout(silence);
      abort.abort();
    }
  }

  /** Follows a run to its end. With `hops`, it also leaves of its own accord after the first delta. */
  watch(pick: () => string, runId: string, hops: boolean): Promise<Watched> {
    const seen: Omit<Watched, keyof Ending> = { replies: [], drafts: [], connections: 0 };
    let after: string | undefined;
    let draft = '';
    return persist(`following the run ${runId}`, async () => {
      seen.connections += 1;
      for await (const event of this.events(pick(), runId, after)) {
        after = event.cursor;
        if (event.__typename === 'RunEnded') return { ...seen, ...event.run };
        if (event.__typename === 'TextDelta') {
          draft += event.text;
          const isFirst = seen.firstDeltaAt === undefined;
          seen.firstDeltaAt ??= Date.now();
          if (hops && isFirst) return undefined;
        }
        const isReply = event.__typename === 'MessageAdded' && event.message.author === 'AGENT';
        if (isReply) seen.replies.push(event.message.text);
        if (isReply || event.__typename === 'TextReset') {
          seen.drafts.push(draft);
          draft = '';
        }
      }
    });
  }
}
