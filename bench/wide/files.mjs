import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { asking, knowing } from '../stand-ins.mjs';
import { expect } from './site.mjs';
import { heading, reads, row, TRANSPORTS, turns } from './table.mjs';
import { prose } from './text.mjs';

const PAGE_BYTES = 2000;
const BOOK_BYTES = 10_000_000;
/** A little under what one message's attachments may put before the model. */
const INLINE_BYTES = 90_000;
const PATIENCE_MS = 120_000;
const QUESTION = 'refund policy for a damaged gateway';
const FACT = 'A damaged gateway gets a refund within 30 days.';

/** Polls ever more slowly, so that asking adds little to the server's work and at most a tenth to the wait. */
async function until(what, isSo) {
  const started = performance.now();
  while (!(await isSo())) {
    const waited = performance.now() - started;
    if (waited > PATIENCE_MS) throw new Error(`gave up waiting for ${what}`);
    await sleep(Math.max(2, waited / 10));
  }
}

const listing = (fields) => ({ versionId }) => `{ version(id: "${versionId}") { knowledgeFiles { ${fields} } } }`;
const search = ({ versionId }, query) => `{ knowledgeSearch(versionId: "${versionId}", query: "${query}") { file { name } text } }`;

/** A site whose agent has `count` files, of which the first holds the fact. */
async function library({ copy, plain }, count) {
  const site = await copy();
  const { bundle } = await site.call(`mutation { versionExport(id: "${plain.versionId}") { bundle } }`);
  const texts = Array.from({ length: count }, (_, at) => (at === 0 ? `${FACT} ` : '') + prose(PAGE_BYTES, at));
  bundle.files = texts.map((text, at) => ({ name: `article-${at}.txt`, searchable: true, base64: btoa(text) }));
  Object.assign(bundle.configuration, { tools: ['KNOWLEDGE_BASE'], allowAttachments: true });
  const { agent } = await site.upload(
    'mutation ($file: Upload) { agentImport(input: {file: $file, asNew: true}) { agent { id latestVersion { id } } userErrors { message } } }',
    new File([JSON.stringify(bundle)], 'agent.json'),
  );
  const side = { site, count, agentId: agent.id, versionId: agent.latestVersion.id };
  let held;
  await until('the files to be read', async () => {
    ({ knowledgeFiles: held } = await site.call(listing('name status downloadPath')(side)));
    return held.every(({ status }) => status !== 'INDEXING');
  });
  await site.call(`mutation { versionDeploy(id: "${side.versionId}") { userErrors { message } } }`);
  return { ...side, path: held.find(({ name }) => name === 'article-0.txt').downloadPath, bytes: Buffer.from(texts[0]) };
}

let editions = 0;

/** Gives a side a new file for each sample, since the same bytes would be read only once. It ends with its own `mark`. */
function withFile(side, length) {
  const text = prose(length, length);
  const prepare = () => {
    const mark = `ED-${String(++editions).padStart(5, '0')}`;
    return { mark, file: new File([text, `\n\n# Edition\n\nThis is edition ${mark}.`], 'handbook.md') };
  };
  return { ...side, prepare };
}

async function store({ site, versionId }, file, searchable) {
  const mutation = `knowledgeFileUpload(versionId: "${versionId}", file: $file, searchable: ${searchable}, live: true)`;
  return (await site.upload(`mutation ($file: Upload!) { ${mutation} { file { downloadPath } userErrors { message } } }`, file)).file;
}

async function uploadUntilFound(side) {
  await store(side, side.file, true);
  await until(side.mark, async () => (await side.site.call(search(side, side.mark)))[0]?.text.includes(side.mark));
}

const download = async ({ site, path, bytes }) => assert.ok(bytes.equals(await site.download(path)), 'other bytes came back');

const attaching = (message) => async ({ site, agentId, file, mark }) => {
  const { conversation } = await site.call(`mutation { conversationStart(input: {agentId: "${agentId}"}) { conversation { id } userErrors { message } } }`);
  const send = `messageSend(conversationId: "${conversation.id}", text: ${JSON.stringify(message(mark))}, attachments: [$file])`;
  const { run } = await site.upload(`mutation ($file: Upload!) { ${send} { run { id } userErrors { message } } }`, file);
  await site.follow(run);
};

async function byCount(sides) {
  heading(`An agent with 10 and with ${sides[1].count.toLocaleString('en')} files of 2 KB`);
  await reads('Listing files', sides, listing('name status size'), {
    ways: TRANSPORTS,
    check: ({ knowledgeFiles }, { count }) => assert.equal(knowledgeFiles.filter(({ status }) => status === 'SEARCHABLE').length, count),
  });
  await reads('A search', sides, (side) => search(side, QUESTION), { ways: TRANSPORTS, check: ([best]) => expect(best?.text, FACT) });
  await turns('A turn that searches', sides, () => asking('knowledge_search', { query: QUESTION }, FACT));
  await row('A download', 'HTTP', sides, download);
  // The version may be full, and the first upload needs room.
  for (const { site, versionId } of sides) {
    const { knowledgeFiles } = await site.call(listing('id name')({ versionId }));
    const { id } = knowledgeFiles.find(({ name }) => name === 'article-1.txt');
    await site.call(`mutation { knowledgeFileRemove(versionId: "${versionId}", id: "${id}", live: true) { userErrors { message } } }`);
  }
  await row('Replacing a file, until a search finds it', 'HTTP', sides.map((side) => withFile(side, PAGE_BYTES)), uploadUntilFound);
}

async function bySize(side) {
  heading('A file of 2 KB and of 10 MB');
  const stored = [];
  for (const length of [PAGE_BYTES, BOOK_BYTES]) {
    const bytes = Buffer.from(prose(length, 0));
    const { downloadPath } = await store(side, new File([bytes], `${length}.txt`), false);
    stored.push({ ...side, bytes, path: downloadPath });
  }
  await row('A download', 'HTTP', stored, download);
  const [page, inline, book] = [PAGE_BYTES, INLINE_BYTES, BOOK_BYTES].map((length) => withFile(side, length));
  const shown = attaching((mark) => knowing('Which edition is this?', mark));
  await row('A turn with an attachment in its prompt, of 2 and of 90 KB', 'SSE', [page, inline], shown);
  const read = attaching((mark) => asking('knowledge_read', { name: 'handbook.md', heading: 'Edition' }, mark));
  await row('A turn that reads the end of its attachment', 'SSE', [page, book], read);
  await row('An upload, until a search finds its end', 'HTTP', [page, book], uploadUntilFound);
}

export async function files(installation, options) {
  const sides = [await library(installation, 10), await library(installation, Number(options.files))];
  await byCount(sides);
  await bySize(sides[0]);
}
