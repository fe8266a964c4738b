// A model and a proxy to the practice org. They see what the servers really did, whatever the database says.

import { once } from 'node:events';
import { type IncomingMessage, request as send, type ServerResponse } from 'node:http';
import { json, text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { listen } from '../support';

/** What every model call is billed for, and the most that it may be. */
export const OUTPUT_TOKENS = 100;
const WORD_MS = 100;
/** Names a message. The model answers `write-N` with a task of that subject first. */
const TAG = /\b(?:write|spend)-\d+/;

const wordsOf = (tag: string) => [tag, ...Array.from({ length: 20 }, (_, index) => ` word${index}`)];
export const replyTo = (tag: string) => wordsOf(tag).join('');

/** A killed server may leave in the middle of a request. */
const serve = (handle: (request: IncomingMessage, response: ServerResponse) => Promise<void>) =>
  listen((request, response) => handle(request, response).catch(() => response.destroy()));

export interface ModelCall {
  tag: string;
  /** The server that made it. */
  member: string;
  startedAt: number;
  wordsSent: number;
  endedAt?: number;
}

/** Each server calls it under its own name: `/NAME/v1`. */
export async function startModel() {
  const calls: ModelCall[] = [];
  const server = await serve(async (request, response) => {
    const { messages } = (await json(request)) as { messages: { role: string }[] };
    const [tag = ''] = TAG.exec(JSON.stringify(messages.findLast(({ role }) => role === 'user'))) ?? [];
    const call: ModelCall = { tag, member: String(request.url).split('/')[1], startedAt: Date.now(), wordsSent: 0 };
    calls.push(call);

    const chunk = (fields: object) => response.write(`data: ${JSON.stringify(fields)}\n\n`);
    const delta = (delta: object, reason?: string) => chunk({ choices: [{ index: 0, delta, finish_reason: reason }] });
    response.writeHead(200, { 'content-type': 'text/event-stream' });
    if (tag.startsWith('write') && !messages.some(({ role }) => role === 'tool')) {
      const task = JSON.stringify({ object: 'Task', records: [{ Subject: tag }] });
      const create = { name: 'salesforce_create', arguments: task };
      delta({ tool_calls: [{ index: 0, id: `call_${calls.length}`, type: 'function', function: create }] });
      delta({}, 'tool_calls');
    } else {
      for (const content of wordsOf(tag)) {
        delta({ content });
        call.wordsSent += 1;
        await sleep(WORD_MS);
      }
      delta({}, 'stop');
    }
    chunk({ choices: [], usage: { prompt_tokens: 10, completion_tokens: OUTPUT_TOKENS } });
    response.end('data: [DONE]\n\n');
    call.endedAt = Date.now();
  });
  return { ...server, calls, lastCall: (tag: string) => calls.findLast((call) => call.tag === tag) };
}

export async function startOrgProxy(orgUrl: string) {
  const seen = { refreshes: 0, writes: [] as string[] };
  const liveTokens = new Set<string>();
  let hold: ((held: { tag: string; release: () => void }) => void) | undefined;

  const server = await serve(async (request, response) => {
    const { url = '', method, headers } = request;
    const body = await text(request);
    if (url.startsWith('/services/data/') && !liveTokens.has(String(headers.authorization))) {
      response.writeHead(401, { 'content-type': 'application/json' });
      response.end(JSON.stringify([{ errorCode: 'INVALID_SESSION_ID', message: 'Session expired or invalid' }]));
      return;
    }
    if (body.includes('grant_type=refresh_token')) seen.refreshes += 1;
    // The Host header stays, so that the org gives the proxy as its own address.
    const upstream = send(orgUrl + url, { method, headers, agent: false }).end(body);
    const [reply] = (await once(upstream, 'response')) as [IncomingMessage];
    const answer = await text(reply);
    if (url.endsWith('/oauth2/token') && reply.statusCode === 200) {
      liveTokens.add(`Bearer ${(JSON.parse(answer) as { access_token: string }).access_token}`);
    }
    const tag = TAG.exec(body)?.[0];
    if (tag) {
      seen.writes.push(tag);
      const holder = hold;
      hold = undefined;
      if (holder) await new Promise<void>((release) => holder({ tag, release }));
    }
    response.writeHead(reply.statusCode ?? 502, reply.headers).end(answer);
  });
  return {
    ...server,
    seen,
    expireTokens: () => liveTokens.clear(),
    /** Lets the org make the next write, and keeps its answer back until `release`. */
    holdNextWrite: () => new Promise<{ tag: string; release: () => void }>((resolve) => (hold = resolve)),
  };
}
