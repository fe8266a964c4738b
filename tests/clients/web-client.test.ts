// The TypeScript client of web/client against the real server, and the files that web/build.ts writes.

import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { after, before, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { bundle } from '../../web/chat/bundle';
import { generate } from '../../web/client/generate';
import { Chat, type ChatEventFragment, Client, operations } from '../../web/client/src';
import { serverSentEvents } from '../../web/client/src/sse';
import { createAgent, listen, type RestartableServer, ROOT, startModel, startServer } from './support';

const STALE = 'is stale. Run: npx tsx web/build.ts';
const PATIENT = { timeout: 90_000 };

test('the generated client fits the schema', async () => {
  const committed = await readFile(join(ROOT, 'web/client/src/generated.ts'), 'utf8');
  assert.ok(committed === (await generate()), `generated.ts ${STALE}`);
});

test('the built chat page fits its sources, and carries the licence of what it bundles', async () => {
  const files = await bundle();
  for (const [name, text] of Object.entries(files)) {
    assert.ok((await readFile(join(ROOT, 'web/chat/dist', name), 'utf8')) === text, `${name} ${STALE}`);
  }
  assert.match(files['chat.js'], /contains marked .*Permission is hereby granted/s);
});

test('events are read whole wherever the chunks are cut', async () => {
  const bytes = new TextEncoder().encode(': alive\n\nevent: next\r\ndata:é\r\ndata:日本\r\n\r\nevent: complete\n\n');
  const body = new ReadableStream<Uint8Array>({
    start(controller) {
      for (const byte of bytes) controller.enqueue(Uint8Array.of(byte));
      controller.close();
    },
  });
  const events = [];
  for await (const event of serverSentEvents(body, () => undefined)) events.push(event);
  assert.deepEqual(events, [{ event: 'next', data: 'é\n日本' }, { event: 'complete', data: '' }]);
});

test('a send whose answer is lost goes again under the same key, and a rate limit says how long to wait', async (t) => {
  const keys: string[] = [];
  const fake = await listen(async (request, response) => {
    keys.push(JSON.parse(Buffer.concat(await request.toArray()).toString()).variables.idempotencyKey);
    if (keys.length === 1) response.destroy();
    else if (keys.length === 2) response.end('{"data": {"messageSend": {"run": {"id": "run"}, "userErrors": []}}}');
    else response.writeHead(429, { 'retry-after': '7' }).end();
  });
  t.after(fake.stop);
  const chat = new Chat(fake.url, { conversationId: 'c', token: 't', tokenExpiresAt: '2999-01-01T00:00:00Z' });
  t.after(() => chat.close());
  assert.equal(await chat.send('Hello'), 'run');
  assert.equal(keys[0], keys[1]);
  await assert.rejects(chat.send('Again'), { code: 'RATE_LIMITED', retryAfterMs: 7000 });
});

let model: Awaited<ReturnType<typeof startModel>>;
let server: RestartableServer;
let owner: Client;
let agentId: string;
let versionId: string;
let interrupted = false;

before(async () => {
  model = await startModel(async function* ({ said }) {
    yield 'One two ';
    if (said === 'Hang once' && !interrupted) {
      interrupted = true;
      await new Promise(() => undefined);
    }
    yield said.includes('gate 4') ? 'gate 4.' : 'three.';
  });
  server = await startServer(`${model.settings}\n[limits]\ntoken_seconds = 4`);
  owner = new Client({ url: server.url, token: server.key });
  ({ agentId, versionId } = await createAgent(server, 'Help desk'));
  await owner.request(operations.VersionUpdateDocument, { id: versionId, patch: { allowAttachments: true } });
  await owner.request(operations.VersionDeployDocument, { id: versionId });
});

after(async () => {
  model.stop();
  await server.stop();
});

test('it uploads files, and gives a reply', PATIENT, async (t) => {
  const chat = await Chat.start(owner, { agentId });
  t.after(() => chat.close());
  const attachments = [new File(['Nothing here.'], 'a.txt'), new File(['Deliveries go to gate 4.'], 'b.txt')];
  const run = await chat.ask('Where?', { attachments });
  assert.equal(run.reply, 'One two gate 4.');
  assert.equal(await (await chat.client.download(run.files[1].downloadPath)).text(), 'Deliveries go to gate 4.');
});

test('it throws user errors, and asks for another token when one is refused', async () => {
  await assert.rejects(Chat.start(owner, { agentId: 'absent' }), { name: 'AmbitError', code: 'NOT_FOUND' });
  await assert.rejects(new Client({ url: server.url, token: 'wrong' }).runEvents('run').next(), { code: 'UNAUTHENTICATED' });
  const client = new Client({ url: server.url, token: (refused) => (refused ? server.key : 'stale') });
  assert.equal((await client.request(operations.ViewerDocument, {})).viewer.kind, 'USER');
  // @ts-expect-error The variables are typed.
  await assert.rejects(owner.request(operations.RunDocument, {}), { name: 'AmbitError' });
});

test('a stream outlives the token that opened it', PATIENT, async (t) => {
  const chat = await Chat.start(owner, { agentId });
  t.after(() => chat.close());
  const first = chat.session.token;
  const sent = sleep(5500).then(() => chat.send('Still there?'));
  for await (const event of chat.events()) if (event.__typename === 'RunEnded') break;
  await sent;
  assert.notEqual(chat.session.token, first);
});

test('a stream resumes through a restart, and gives each event once', PATIENT, async () => {
  const input = { agentId, message: 'Hang once' };
  const { conversation } = (await owner.request(operations.ConversationStartDocument, { input })).conversationStart;
  assert.ok(conversation);
  const events: ChatEventFragment[] = [];
  let text = '';
  let restart: Promise<void> | undefined;
  for await (const event of owner.conversationEvents(conversation.id)) {
    events.push(event);
    if (event.__typename === 'TextReset') text = '';
    if (event.__typename === 'TextDelta') {
      text += event.text;
      restart ??= server.restart();
    }
    if (event.__typename === 'RunEnded') break;
  }
  await restart;
  assert.ok('One two three.'.startsWith(text), text);
  const messages = events.flatMap((event) => (event.__typename === 'MessageAdded' ? event.message.text : []));
  assert.deepEqual(messages, ['Hang once', 'One two three.']);

  const { runId, cursor } = events[events.length - 1];
  assert.equal((await owner.runEvents(runId, { after: cursor }).next()).done, true);
});
