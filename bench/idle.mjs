// What an idle subscription costs, each on a WebSocket and a conversation of its own: node idle.mjs [COUNT]

import { rmSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import WebSocket from 'ws';
import { command, signIn } from './adapters/ambit.mjs';
import { newFolder, start } from './stage.mjs';

const count = Number(process.argv[2] ?? 10_000);
const AT_ONCE = 16;

const dir = newFolder('idle');
const server = await start(dir, 'server', (port) => command({ port, dir }));
const api = signIn({ http: server.http, dir });
const { agentId, versionId } = await api.create('Support');
await api.deploy(versionId);

async function forEach(act) {
  let next = 0;
  const work = async () => {
    while (next < count) await act(next++);
  };
  await Promise.all(Array.from({ length: AT_ONCE }, work));
  await sleep(2000);
  return server.usage();
}

const conversations = [];
const before = await forEach(async () => {
  const input = `{agentId: "${agentId}", message: "Hello", fresh: true}`;
  conversations.push(await api.call(`mutation { conversationStart(input: ${input}) { token conversation { id } } }`));
});

/** Resolves once it has heard the conversation's one run end. */
function subscribe(index) {
  const { token, conversation } = conversations[index];
  const query = `subscription { conversationEvents(conversationId: "${conversation.id}") { __typename cursor ... on TextDelta { text } } }`;
  const socket = new WebSocket(`ws://127.0.0.1:${server.port}/graphql`, 'graphql-transport-ws');
  const send = (message) => socket.send(JSON.stringify(message));
  return new Promise((resolve, reject) => {
    socket.on('error', reject).on('open', () => send({ type: 'connection_init', payload: { token } }));
    socket.on('close', (code) => reject(new Error(`a socket closed with ${code}`)));
    socket.on('message', (data) => {
      const { type, payload } = JSON.parse(data);
      if (type === 'connection_ack') send({ type: 'subscribe', id: '1', payload: { query } });
      else if (type === 'error' || payload?.errors) reject(new Error(String(data)));
      else if (payload?.data?.conversationEvents.__typename === 'RunEnded') resolve();
    });
  });
}
const after = await forEach(subscribe);
const kbEach = Number((((after.rssMb - before.rssMb) * 1024) / count).toFixed(1));
console.log(JSON.stringify({ count, kbEach, rssMbBefore: Math.round(before.rssMb), rssMbAfter: Math.round(after.rssMb) }));

await server.stop();
rmSync(dir, { recursive: true });
