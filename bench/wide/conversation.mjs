import { converse } from './site.mjs';
import { heading, reads, row, TRANSPORTS, turns, WAYS } from './table.mjs';

export async function conversation({ copy, plain, pattern }) {
  const site = await copy('messages', 10_000);
  heading('A conversation of 10 and of 10,000 messages');
  const prepare = async () => ({ conversationId: await converse(site, plain.agentId) });
  const sides = [{ site, ...plain, prepare }, { site, ...plain, conversationId: pattern }];
  const within = (fields) => ({ conversationId }) => `{ conversation(id: "${conversationId}") { ${fields} } }`;
  await reads('The last 10 messages', sides, within('messages(first: 10, reverse: true) { nodes { text } }'), { ways: TRANSPORTS });
  await reads('The first 5 runs', sides, within('runs(first: 5) { nodes { status reply costUsd } }'));
  await row('The first page of messages', 'REST', sides, ({ conversationId }) => site.get(`/v1/threads/${conversationId}/messages`));
  await turns('A turn', sides, () => 'And the refund?', WAYS.slice(0, 4));
  for (const [feature, patch] of [
    ['A turn that searches the history', '{history: RETRIEVAL}'],
    ['A turn under a limit for the conversation', '{history: WINDOW, conversationLimitUsd: 1000}'],
  ]) {
    await site.graphql.HTTP(`mutation { versionUpdate(id: "${plain.versionId}", live: true, patch: ${patch}) { userErrors { message } } }`);
    await turns(feature, sides, () => 'And the refund?', ['SSE']);
  }
}
