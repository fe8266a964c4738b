// Starts the built program for the tests that use other people's clients, and calls its API.

import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { createServer, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import { homedir, tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));
export const BINARY = resolve(process.env.AMBIT_TEST_BINARY ?? join(ROOT, 'target/debug/ambit'));
export const CACHE = process.env.AMBIT_TEST_CACHE || join(homedir(), '.cache/ambit-tests');

const PATIENCE_MS = 60_000;

export interface Server {
  url: string;
  key: string;
  stop: () => Promise<void>;
}

export interface RestartableServer extends Server {
  /** Kills it, awaits `whileDown`, and starts it again with the same port and data. */
  restart: (whileDown?: () => unknown) => Promise<void>;
}

export interface PracticeOrg {
  url: string;
  /** `host:port`, as `[outbound] allow` takes it. */
  address: string;
  stop: () => Promise<void>;
}

/** Asks again until there is an answer. */
export async function eventually<T>(what: string, ask: () => T | undefined | Promise<T | undefined>): Promise<T> {
  const deadline = Date.now() + PATIENCE_MS;
  while (Date.now() < deadline) {
    const answer = await ask();
    if (answer !== undefined) return answer;
    await sleep(25);
  }
  throw new Error(`gave up waiting for ${what}`);
}

/** Runs a program until its output matches `ready`. It gets only PATH and `env`, so no provider's key can leak in. */
export async function launch(program: string, args: string[], ready: RegExp, env: Record<string, string> = {}) {
  const child = spawn(program, args, { env: { PATH: process.env.PATH, ...env }, stdio: ['ignore', 'pipe', 'pipe'] });
  await once(child, 'spawn');
  const closed = once(child, 'close');
  const kill = () => child.kill('SIGKILL');
  process.once('exit', kill);
  const stop = async () => {
    process.off('exit', kill);
    kill();
    await closed;
  };

  let output = '';
  for (const stream of [child.stdout, child.stderr]) stream.setEncoding('utf8').on('data', (text) => (output += text));
  try {
    const match = await eventually('its first lines', () => {
      if (child.exitCode !== null || child.signalCode !== null) throw new Error('it exited');
      return ready.exec(output) ?? undefined;
    });
    return { captured: match.slice(1), stop };
  } catch (cause) {
    await stop();
    throw new Error(`${program} did not start:\n${output}`, { cause });
  }
}

export interface ServerOptions {
  /** Added to the server's environment. */
  variables?: Record<string, string>;
  /** A data folder that the caller makes and removes. With none, the server has its own until it stops. */
  dataDir?: string;
}

/** `configToml` sets anything but `listen` and `data_dir`. Embeddings are off unless it has a `[knowledge]` table. */
export async function startServer(
  configToml = '',
  { variables, dataDir }: ServerOptions = {},
): Promise<RestartableServer> {
  const dir = await mkdtemp(join(tmpdir(), 'ambit-test-'));
  const remove = () => rm(dir, { recursive: true, force: true, maxRetries: 3 });
  try {
    const config = join(dir, 'ambit.toml');
    const env: Record<string, string> = /^\s*\[knowledge\]/m.test(configToml) ? {} : { AMBIT_KNOWLEDGE__EMBEDDINGS: 'off' };
    const data = dataDir ? `data_dir = ${JSON.stringify(dataDir)}\n` : '';
    const serve = async (listen: string, ready: RegExp) => {
      await writeFile(config, `listen = "${listen}"\n${data}${configToml}`);
      return launch(BINARY, ['serve', '--config', config], ready, { ...env, ...variables });
    };
    let running = await serve('127.0.0.1:0', /only once:\s+(\S+)\s.*listening on (http:\S+)\. /s);
    const [key, url] = running.captured;
    const restart = async (whileDown?: () => unknown) => {
      await running.stop();
      await whileDown?.();
      running = await serve(new URL(url).host, /listening on http:/);
    };
    return { url, key, restart, stop: () => running.stop().then(remove) };
  } catch (error) {
    await remove();
    throw error;
  }
}

export async function startPracticeOrg(): Promise<PracticeOrg> {
  const { captured, stop } = await launch(BINARY, ['practice-org', '--listen', '127.0.0.1:0'], /at http:\/\/(\S+),/);
  const [address] = captured;
  return { url: `http://${address}`, address, stop };
}

/** An HTTP server on a free port of the loopback address. */
export async function listen(handle: RequestListener) {
  const server = createServer(handle);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const address = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  const stop = () => {
    server.close();
    server.closeAllConnections();
  };
  return { url: `http://${address}`, address, stop };
}

/** What a scripted model is asked. */
export interface Prompt {
  /** The last message from the person. */
  said: string;
  /** The results of the tools that were called since. */
  results: string[];
  /** The names of the tools on offer. */
  tools: string[];
  messages: { role: string; content: unknown }[];
}

/** A string is a piece of the reply, and anything else is a tool call. */
export type Output = string | { tool: string; arguments: object };
export type Script = (prompt: Prompt) => Iterable<Output> | AsyncIterable<Output>;

/** An OpenAI-compatible model that streams what `script` gives. `settings` go to `startServer`. */
export async function startModel(script: Script) {
  let calls = 0;
  const { url, stop } = await listen(async (request, response) => {
    const send = (chunk: object) => response.write(`data: ${JSON.stringify(chunk)}\n\n`);
    const choice = (delta: object, reason?: string) => send({ choices: [{ index: 0, delta, finish_reason: reason }] });
    const body = (await json(request)) as { messages: Prompt['messages']; tools?: { function: { name: string } }[] };
    const { messages } = body;
    const text = ({ content }: { content: unknown }) => (typeof content === 'string' ? content : JSON.stringify(content));
    const last = messages.findLastIndex(({ role }) => role === 'user');
    const prompt = {
      said: last < 0 ? '' : text(messages[last]),
      results: messages.filter(({ role }, index) => index > last && role === 'tool').map(text),
      tools: (body.tools ?? []).map((tool) => tool.function.name),
      messages,
    };

    response.writeHead(200, { 'content-type': 'text/event-stream' });
    let index = 0;
    for await (const output of script(prompt)) {
      if (typeof output === 'string') {
        choice({ content: output });
      } else {
        const called = { name: output.tool, arguments: JSON.stringify(output.arguments) };
        choice({ tool_calls: [{ index: index++, id: `call_${++calls}`, type: 'function', function: called }] });
      }
    }
    choice({}, index > 0 ? 'tool_calls' : 'stop');
    send({ choices: [], usage: { prompt_tokens: 100, completion_tokens: 10, total_tokens: 110 } });
    response.end('data: [DONE]\n\n');
  });
  const settings = `[models.scripted]
    provider = "openai-compatible"
    url = "${url}/v1"
    name = "scripted"
    input_price = 1.0
    output_price = 5.0
  `;
  return { settings, stop };
}

/** Runs an operation with one root field, and gives that field. A `File` among the variables is uploaded. */
export async function call<T>(server: Server, query: string, variables: Record<string, unknown> = {}): Promise<T> {
  const headers = new Headers({ authorization: `Bearer ${server.key}` });
  const upload = Object.entries(variables).find((entry): entry is [string, File] => entry[1] instanceof File);
  let body: string | FormData;
  if (upload) {
    const [name, file] = upload;
    body = new FormData();
    body.set('operations', JSON.stringify({ query, variables: { ...variables, [name]: null } }));
    body.set('map', JSON.stringify({ file: [`variables.${name}`] }));
    body.set('file', file);
  } else {
    body = JSON.stringify({ query, variables });
    headers.set('content-type', 'application/json');
  }
  const response = await fetch(`${server.url}/graphql`, { method: 'POST', headers, body });
  const result = (await response.json()) as { data: Record<string, T & { userErrors?: unknown }>; errors?: unknown };
  assert.equal(result.errors, undefined, JSON.stringify(result.errors));
  const [field] = Object.values(result.data);
  assert.deepEqual(field?.userErrors ?? [], []);
  return field;
}

export async function createAgent(server: Server, name: string) {
  const { agent } = await call<{ agent: { id: string; latestVersion: { id: string } } }>(
    server,
    `mutation ($name: String!) {
      agentCreate(input: {name: $name}) { agent { id latestVersion { id } } userErrors { message } }
    }`,
    { name },
  );
  return { agentId: agent.id, versionId: agent.latestVersion.id };
}

interface KnowledgeFile {
  id: string;
  status: string;
  reason: string | null;
}

/** Uploads a searchable file, and waits until the server has read it or given up. */
export async function uploadFile(server: Server, versionId: string, file: File): Promise<KnowledgeFile> {
  const uploaded = await call<{ file: { id: string } }>(
    server,
    `mutation ($versionId: ID!, $file: Upload!) {
      knowledgeFileUpload(versionId: $versionId, file: $file, searchable: true) { file { id } userErrors { message } }
    }`,
    { versionId, file },
  );
  return eventually(`${file.name} to be read`, async () => {
    const { knowledgeFiles } = await call<{ knowledgeFiles: KnowledgeFile[] }>(
      server,
      'query ($versionId: ID!) { version(id: $versionId) { knowledgeFiles { id status reason } } }',
      { versionId },
    );
    return knowledgeFiles.find(({ id, status }) => id === uploaded.file.id && status !== 'INDEXING');
  });
}
