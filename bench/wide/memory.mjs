import assert from 'node:assert/strict';
import { asking, knowing } from '../stand-ins.mjs';
import { heading, reads, row, TRANSPORTS, turns } from './table.mjs';
import { prose } from './text.mjs';

const NOTE_CHARS = 200;
/** The oldest note, which only a match brings before the model. */
const FACT = 'Pallets go to gate 4.';
const QUESTION = 'Where do the pallets of this order go?';
const EARLIER = 'The forklift is out of order.';

const addNote = ({ site, agentId }, text) =>
  site.call(`mutation ($text: String!) { noteCreate(agentId: "${agentId}", text: $text) { note { text } userErrors { message } } }`, { text });
const notes = (filter) => ({ agentId }) => `{ notes(agentId: "${agentId}", ${filter}) { nodes { id text } } }`;

/** A site whose agent's common memory has `count` notes, and `conversations` of ten messages. */
async function remembering({ copy }, count, conversations) {
  const site = await copy();
  const { agent } = await site.call('mutation { agentCreate(input: {name: "Keeper", memory: SHARED}) { agent { id latestVersion { id } } userErrors { message } } }');
  const [agentId, versionId] = [agent.id, agent.latestVersion.id];
  const patch = '{profile: "You are a support agent.", tools: [MEMORY_STORE]}';
  await site.call(`mutation { versionUpdate(id: "${versionId}", patch: ${patch}) { userErrors { message } } }`);
  await site.call(`mutation { versionDeploy(id: "${versionId}") { userErrors { message } } }`);
  const side = { site, agentId };

  // The conversations come first, since each turn would rank every note.
  let threads = await site.batch(Array.from({ length: conversations }, (_, at) => ({ agentId, message: prose(NOTE_CHARS, at) })));
  for (let turn = 1; turn < 5; turn++) {
    const message = (at) => (turn === 4 && at === conversations - 1 ? EARLIER : prose(NOTE_CHARS, turn * conversations + at));
    threads = await site.batch(threads.map(({ conversationId }, at) => ({ agentId, conversationId, message: message(at) })));
  }
  await addNote(side, FACT);
  const texts = Array.from({ length: count - 1 }, (_, at) => prose(NOTE_CHARS, at));
  while (texts.length > 0) await Promise.all(texts.splice(0, 20).map((text) => addNote(side, text)));
  return side;
}

export async function memory(installation) {
  const sides = [await remembering(installation, 10, 1), await remembering(installation, 2000, 200)];
  heading('A memory of 10 and of 2,000 notes, with a few and with 200 conversations');
  await reads('The newest 10 notes', sides, notes('first: 10'), { ways: TRANSPORTS, check: ({ nodes }) => assert.equal(nodes.length, 10) });
  await reads('The notes that hold a word', sides, notes('search: "pallets"'), {
    check: ({ nodes }) => assert.deepEqual(nodes.map(({ text }) => text), [FACT]),
  });
  // Each turn adds a conversation, so the row that reads them goes before the others.
  await turns('A turn that searches notes and conversations', sides, () => asking('memory_search', { query: 'forklift order' }, EARLIER), ['SSE']);
  await turns('A turn that is given its notes', sides, () => knowing(QUESTION, FACT));

  // The large memory is full, so each write takes the place of the newest note.
  const makingRoom = sides.map((side) => ({
    ...side,
    async prepare() {
      const { nodes } = await side.site.call(notes('first: 1')(side));
      await side.site.call(`mutation { noteDelete(id: "${nodes[0].id}") { userErrors { message } } }`);
    },
  }));
  const note = 'Invoices go to the head office.';
  await row('Adding a note', 'HTTP', makingRoom, async (side) => assert.equal((await addNote(side, note)).note.text, note));
  await turns('A turn that saves a note', makingRoom, () => asking('memory_save', { note }, 'Saved.'), ['SSE', 'Flow']);
}
