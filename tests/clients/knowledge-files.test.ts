// Knowledge files, from upload to hit, with files as other programs save them. It needs LibreOffice.

import assert from 'node:assert/strict';
import { mkdtempSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { after, before, test, type TestContext } from 'node:test';
import { createClient } from 'graphql-ws';
import WebSocket from 'ws';
import { endlessPdf, LOCKED_OFFICE_FILE, pdfOfPages, PICTURE, saveWithOffice, zipOfSpaces } from './knowledge-samples';
import { call, createAgent, eventually, listen, type Server, startModel, startServer } from './support';

interface KnowledgeFile {
  id: string;
  name: string;
  status: string;
  reason: string | null;
  passages: number;
  embeddedPassages: number;
  downloadPath: string;
}

interface Hit {
  file: { name: string };
  text: string;
  page: number | null;
  heading: string | null;
}

interface Run {
  id: string;
  status: string;
  reply: string;
  sources: { fileId: string; fileName: string; page: number | null; heading: string | null }[];
}

const FILE = 'id name status reason passages embeddedPassages downloadPath';
const FILE_PAYLOAD = `{ file { ${FILE} } userErrors { message } }`;
const UPLOAD = `mutation ($id: ID!, $file: Upload!, $searchable: Boolean = false) {
  knowledgeFileUpload(versionId: $id, file: $file, searchable: $searchable) ${FILE_PAYLOAD}
}`;

/** One version's files, through the API. */
function shelfOf(server: Server, agentId: string, id: string) {
  const version = <T>(fields: string) => call<T>(server, `query ($id: ID!) { version(id: $id) { ${fields} } }`, { id });
  const change = async (query: string, variables: object) =>
    (await call<{ file: KnowledgeFile }>(server, query, { id, ...variables })).file;
  const files = async () => (await version<{ knowledgeFiles: KnowledgeFile[] }>(`knowledgeFiles { ${FILE} }`)).knowledgeFiles;
  const until = (name: string, isReady = (file: KnowledgeFile) => file.status !== 'INDEXING') =>
    eventually(`${name} to be ready`, async () => (await files()).find((file) => file.name === name && isReady(file)));
  const upload = (name: string, bytes: string | Buffer, searchable?: boolean) =>
    change(UPLOAD, { file: new File([new Uint8Array(Buffer.from(bytes))], name), searchable });
  const search = (query: string, first = 10) =>
    call<Hit[]>(
      server,
      `query ($id: ID!, $query: String!, $first: Int) {
        knowledgeSearch(versionId: $id, query: $query, first: $first) { file { name } text page heading }
      }`,
      { id, query, first },
    );
  return {
    agentId,
    id,
    files,
    until,
    upload,
    search,
    add: (name: string, bytes: string | Buffer) => upload(name, bytes, true).then(() => until(name)),
    names: async (query: string) => (await search(query)).map(({ file }) => file.name),
    note: (title: string, text: string) =>
      change(
        `mutation ($id: ID!, $title: String!, $text: String!) {
          knowledgeNoteAdd(versionId: $id, title: $title, text: $text) ${FILE_PAYLOAD}
        }`,
        { title, text },
      ),
    setSearchable: (file: KnowledgeFile, searchable: boolean) =>
      change(
        `mutation ($id: ID!, $fileId: ID!, $searchable: Boolean!) {
          knowledgeFileSetSearchable(versionId: $id, id: $fileId, searchable: $searchable) ${FILE_PAYLOAD}
        }`,
        { fileId: file.id, searchable },
      ),
    remove: (file: KnowledgeFile) =>
      change(
        'mutation ($id: ID!, $fileId: ID!) { knowledgeFileRemove(versionId: $id, id: $fileId) { userErrors { message } } }',
        { fileId: file.id },
      ),
    async problem(code: string) {
      const { problems } = await version<{ problems: { code: string; message: string }[] }>('problems { code message }');
      return problems.find((problem) => problem.code === code)?.message;
    },
    /** Has the scripted model call a tool. The reply is the tool's result. */
    async use(tool: string, args: object) {
      const { run } = await call<{ run: Run }>(
        server,
        'mutation ($input: ConversationStartInput!) { conversationStart(input: $input) { run { id } userErrors { message } } }',
        { input: { agentId, versionId: id, message: JSON.stringify({ tool, arguments: args }) } },
      );
      const query = 'query ($id: ID!) { run(id: $id) { status reply sources { fileId fileName page heading } } }';
      const ended = await eventually('the run to end', async () =>
        [await call<Run>(server, query, { id: run.id })].find(({ status }) => !['QUEUED', 'RUNNING'].includes(status)),
      );
      assert.equal(ended.status, 'COMPLETED');
      return ended;
    },
  };
}

async function newShelf(on: Server = server) {
  const { agentId, versionId } = await createAgent(on, 'Librarian');
  return shelfOf(on, agentId, versionId);
}

/** A server for one test, with a data folder that the test can look into. */
async function ownServer(t: TestContext, settings = '') {
  const dir = mkdtempSync(join(tmpdir(), 'ambit-knowledge-'));
  const own = await startServer(settings, { dataDir: dir });
  t.after(() => own.stop().then(() => rmSync(dir, { recursive: true })));
  return { own, dir, shelf: await newShelf(own) };
}

const download = (from: Server, file: KnowledgeFile) =>
  fetch(from.url + file.downloadPath, { headers: { authorization: `Bearer ${from.key}` } });
const half = (bytes: Buffer) => bytes.subarray(0, bytes.length / 2);
const withBom = (text: string) => Buffer.from(`\ufeff${text}`);
const utf16 = (text: string) => Buffer.from(`\ufeff${text}`, 'utf16le');
/** Each paragraph is one passage, with a word of its own. */
const paragraphs = (count: number) =>
  Array.from({ length: count }, (_, at) => `Clause${at} ${'applies to every order. '.repeat(45)}`).join('\n\n');

let server: Server;
let model: Awaited<ReturnType<typeof startModel>>;
let saved: Record<string, Buffer>;

before(async () => {
  model = await startModel(({ said, results }) => (results.length ? results : [JSON.parse(said)]));
  [server, saved] = await Promise.all([startServer(model.settings), saveWithOffice()]);
});

after(async () => {
  model?.stop();
  await server?.stop();
});

test('each format gives hits with their page or heading', async (t) => {
  const page = '<script>var zurich</script><h1>Returns</h1><p>Thirty days.</p><h2>Warranty</h2><p>Z&uuml;rich repairs.</p>';
  const cases: [string, string | Buffer, string, Partial<Hit>, RegExp][] = [
    ['handbook.pdf', saved['handbook.pdf'], 'zurich', { page: 2 }, /Zürich repairs a cracked housing/],
    ['restricted.pdf', saved['restricted.pdf'], 'zurich', { page: 2 }, /Zürich repairs a cracked housing/],
    ['handbook.docx', saved['handbook.docx'], 'zurich', { heading: 'Warranty' }, /Zürich repairs a cracked housing/],
    ['HANDBOOK.DOCX', saved['handbook.docx'], 'RMA_2041', { heading: 'Returns' }, /RMA_2041 to R&D/],
    ['handbook.doc', saved['handbook.doc'], 'zurich', {}, /Zürich repairs a cracked housing/],
    ['review.pptx', saved['review.pptx'], 'churn', { page: 3 }, /Churn fell in autumn/],
    ['book.xlsx', saved['book.xlsx'], 'gateway', { heading: 'Prices' }, /Product: Gateway; Price: 1250.5; Since: 2024-03-09/],
    ['book.xls', saved['book.xls'], '00501', { heading: 'Depots' }, /Zip: 00501; Region: NA/],
    ['page.html', page, 'zurich', { heading: 'Warranty' }, /Zürich repairs/],
    ['plans.html', '<table><tr><th>Plan<th>Price<tr><th>Gold<td>12</table>', 'gold', {}, /Gold\W+12/],
    ['questions.csv', 'Question\nDo you ship to Oslo, Norway?\nYes\n', 'norway', {}, /Norway/],
    ['padded.csv', `Zip,City\n00501,Holtsville\0\n${'8001,Zürich\n'.repeat(10)}`, '00501', {}, /City: Holtsville\n/],
    ['guide.md', '# Returns\n\nThirty days.\n\n## Warranty\n\nWe repair it.', 'repairs', { heading: 'Warranty' }, /We repair/],
    ['Refund.cls', 'public class Refund { Decimal restocking_fee; }', 'restocking fee', {}, /restocking_fee/],
  ];
  for (const [name, bytes, query, place, text] of cases) {
    await t.test(name, async () => {
      const shelf = await newShelf();
      const { status, reason } = await shelf.add(name, bytes);
      assert.equal(status, 'SEARCHABLE', String(reason));
      const hits = await shelf.search(query);
      assert.deepEqual(hits, [{ ...hits[0], ...place }]);
      assert.match(hits[0].text, text);
    });
  }
});

test('a Word table with merged cells and a table inside it gives all of its text, once, in order', async () => {
  const shelf = await newShelf();
  const words = 'alpha bravo charlie delta echo foxtrot golf hotel india juliett'.split(' ');
  await shelf.add('handbook.docx', saved['handbook.docx']);
  const text = (await shelf.search(words.join(' '))).map((hit) => hit.text).join('\n');
  assert.deepEqual(text.match(new RegExp(`\\b(${words.join('|')})\\b`, 'g')), words, text);
});

test('a CSV gives the same hits however it was saved, with values as they were written', async () => {
  const clean = 'Zip,Region,City\n00501,NA,Holtsville\n8001,EU,Zürich\n';
  const ways: [string, string | Buffer][] = [
    ['clean.csv', clean],
    ['bom.csv', withBom(clean)],
    ['utf16.csv', utf16(clean.replaceAll(',', '\t'))],
    ['utf16be.csv', utf16(clean).swap16()],
    ['crlf.csv', clean.replaceAll('\n', '\r\n')],
    ['semicolons.csv', clean.replaceAll(',', ';')],
    ['hinted.csv', `sep=;\n${clean.replaceAll(',', ';')}`],
    ['titled.csv', `Depots,,\n,,\n${clean}`],
    ['UPPER.CSV', clean],
  ];
  for (const [name, bytes] of ways) {
    const shelf = await newShelf();
    await shelf.add(name, bytes);
    const texts = (await shelf.search('00501 zurich')).map(({ text }) => text);
    assert.deepEqual(texts, ['Zip: 00501; Region: NA; City: Holtsville\nZip: 8001; Region: EU; City: Zürich'], name);
  }
});

test('a file with nothing to search, or that cannot be read, says why', async (t) => {
  const cases: [string, string | Buffer, string, RegExp][] = [
    ['scan.pdf', saved['scan.pdf'], 'NOT_SEARCHABLE', /picture/],
    ['scan.docx', saved['scan.docx'], 'NOT_SEARCHABLE', /picture/],
    ['photo.PNG', PICTURE, 'NOT_SEARCHABLE', /picture/],
    ['empty.txt', '', 'NOT_SEARCHABLE', /no text/],
    ['locked.pdf', saved['locked.pdf'], 'ERROR', /password/],
    ['locked.docx', LOCKED_OFFICE_FILE, 'ERROR', /password/],
    ['cut.pdf', half(saved['handbook.pdf']), 'ERROR', /cut short/],
    ['cut.docx', half(saved['handbook.docx']), 'ERROR', /cut short/],
    ['cut.xlsx', half(saved['book.xlsx']), 'ERROR', /cut short/],
    ['misnamed.pdf', 'Only text.', 'ERROR', /not a PDF/],
    ['windows.csv', Buffer.from('Zip,City\n8001,Zürich\n', 'latin1'), 'ERROR', /Windows code page.*UTF-8/],
    ['swollen.docx', zipOfSpaces('word/document.xml', 1001), 'ERROR', /unpacks to more than 1000 MB/],
  ];
  for (const [name, bytes, status, reason] of cases) {
    await t.test(name, async () => {
      const shelf = await newShelf();
      const file = await shelf.add(name, bytes);
      assert.equal(file.status, status, String(file.reason));
      assert.match(String(file.reason), reason);
      assert.ok((await shelf.problem('FILE_UNUSABLE'))?.includes(name));
    });
  }
});

test('a PDF that hangs the reader fails in time, and holds up no other file', async (t) => {
  const { shelf } = await ownServer(t, '[limits]\nextract_seconds = 4');
  await shelf.upload('endless.pdf', endlessPdf(), true);
  assert.equal((await shelf.add('good.txt', 'A good file.')).status, 'SEARCHABLE');
  assert.deepEqual((await shelf.files()).map(({ status }) => status), ['INDEXING', 'SEARCHABLE']);
  const { status, reason } = await shelf.until('endless.pdf');
  assert.deepEqual([status, reason], ['ERROR', 'Reading the file took more than 4 seconds.']);
});

test('a file past the size limit is refused', async (t) => {
  const { dir, shelf } = await ownServer(t, '[limits]\nfile_bytes = 1000');
  await assert.rejects(shelf.upload('large.txt', 'x'.repeat(1001)), /1000 bytes/);
  await assert.rejects(shelf.note('Large', 'x'.repeat(1001)), /1000 bytes/);
  assert.deepEqual(readdirSync(join(dir, 'files')), []);
  assert.equal((await shelf.upload('fits.txt', 'x'.repeat(1000))).status, 'STORED');
});

test('a file is stored, made searchable, stopped, retried, rebuilt and downloaded', async () => {
  const shelf = await newShelf();
  const bytes = utf16('Pallets leave on Tuesdays.');
  const file = await shelf.upload('Übersicht 健康.txt', bytes);
  assert.equal(file.status, 'STORED');
  for (const searchable of [false, true, false, true]) {
    await shelf.setSearchable(file, searchable);
    assert.equal((await shelf.until(file.name)).status, searchable ? 'SEARCHABLE' : 'STORED');
    assert.deepEqual(await shelf.names('pallets'), searchable ? [file.name] : []);
  }
  assert.deepEqual(Buffer.from(await (await download(server, file)).arrayBuffer()), bytes);
  assert.equal((await fetch(server.url + file.downloadPath)).status, 401);

  for (const failed of [await shelf.add('bad.pdf', 'No PDF.'), await shelf.add('scan.pdf', saved['scan.pdf'])]) {
    const again = await shelf.setSearchable(failed, true);
    assert.deepEqual([again.status, again.reason], ['INDEXING', null]);
    assert.deepEqual(await shelf.until(failed.name), failed);
  }
});

test('a note is searchable at once, and one with the same title replaces it', async () => {
  const shelf = await newShelf();
  await shelf.until((await shelf.note('Opening/closing', 'We open at nine.')).name);
  const { name } = await shelf.until((await shelf.note('Opening/closing', 'We open at ten.')).name);
  assert.deepEqual((await shelf.files()).length, 1);
  assert.deepEqual([await shelf.names('nine'), await shelf.names('ten')], [[], [name]]);
});

test('search folds, stems and reads scripts without spaces, and takes any text as a query', async () => {
  const shelf = await newShelf();
  const cases = [
    ['公司每年为员工提供健康检查', '健康', '员工有健康检查吗'],
    ['返品は三十日以内です', '返品', 'いつ返品できますか'],
    ['환불은 영업일에 처리됩니다', '환불'],
    ['An e\ufb03cient work\ufb02ow', 'efficient', 'workflows'],
    ['\u2f45法', '\u65b9'],
    ['Cafe\u0301 ＲＥＮＥＷＡＬＳ', 'café', 'CAFE', 'renewing'],
  ];
  for (const [at, [text]] of cases.entries()) await shelf.add(`${at}.txt`, text);
  for (const [at, [, ...queries]] of cases.entries()) {
    for (const query of queries) assert.equal((await shelf.names(query))[0], `${at}.txt`, query);
  }
  await shelf.add('Travel policy.md', `# Mileage\n\n${paragraphs(3)}`);
  assert.equal((await shelf.search('travel')).length, 3);
  assert.equal((await shelf.search('mileage')).length, 3);
  for (const query of ['', ' ', '"', 'a:b AND (', '*', '\\', '\0', '🙂', '-x ~y ^', 'x '.repeat(50_000)]) {
    assert.deepEqual(await shelf.search(query), []);
  }
});

test('part numbers and record Ids are found exactly', async () => {
  const shelf = await newShelf();
  await shelf.add('near.txt', 'XR XR 200 200 B B bracket: XR-200-C, XR-2000-B. Account 001Dn00000AbCdE, 001Dn00000AbCdE.');
  await shelf.add('exact.txt', `${'Other words come first. '.repeat(30)} Order XR-200-B for 001Dn00000aBcDeIAK.`);
  for (const query of ['XR-200-B', 'xr200b', 'XR\u2011200\u2011B bracket?', '001Dn00000aBcDe', '001Dn00000aBcDeIAK']) {
    assert.equal((await shelf.names(query))[0], 'exact.txt', query);
  }
  assert.equal((await shelf.names('001Dn00000AbCdE'))[0], 'near.txt');
});

test("another agent's better matches neither show nor crowd out a version's own", async () => {
  const [own, other] = [await newShelf(), await newShelf()];
  await other.add('other.txt', paragraphs(120));
  await own.add('own.txt', `One order. ${'Words of no account. '.repeat(40)}`);
  assert.deepEqual((await own.search('order', 1)).map(({ file }) => file.name), ['own.txt']);
  assert.deepEqual(await own.search('clause7'), []);
});

test('an agent cites its sources, reads around a page, and reads a stored file by name', async () => {
  const shelf = await newShelf();
  const manual = await shelf.add('manual.pdf', pdfOfPages(Array.from({ length: 40 }, (_, at) => `Topic${at + 1} is here.`)));
  await shelf.upload('rates.csv', 'Zone,Rate\nNorth,12\n');
  await (await newShelf()).upload('private.txt', 'Not for this agent.');

  const { sources } = await shelf.use('knowledge_search', { query: 'topic20' });
  assert.deepEqual(sources, [{ fileId: manual.id, fileName: 'manual.pdf', page: 20, heading: null }]);
  const { reply } = await shelf.use('knowledge_read', { name: 'manual.pdf', page: 20 });
  assert.match(reply, /Topic19 .*Topic20 .*Topic21 /s);
  assert.doesNotMatch(reply, /Topic1 /);
  assert.match((await shelf.use('knowledge_read', { name: 'RATES.csv' })).reply, /Zone: North; Rate: 12/);
  assert.match((await shelf.use('knowledge_read', { name: 'private.txt' })).reply, /No file has this name/);
});

test('an agent can read around a hit that is deep in a long section', async () => {
  const shelf = await newShelf();
  await shelf.add('terms.md', `# Terms\n\n${paragraphs(40)}`);
  const [place] = (await shelf.use('knowledge_search', { query: 'clause30' })).reply.split('\n');
  const part = /part (\d+)/.exec(place)?.[1];
  const start = part ? { part: Number(part) } : { heading: 'Terms' };
  const { reply } = await shelf.use('knowledge_read', { name: 'terms.md', ...start });
  assert.deepEqual(reply.match(/Clause(29|30|31)/g), ['Clause29', 'Clause30', 'Clause31'], place);
});

test('the same bytes are stored once, and erased when the last version lets go', async (t) => {
  const { own, dir, shelf } = await ownServer(t);
  const holders = (folder: string) =>
    readdirSync(join(dir, folder)).filter((name) => readFileSync(join(dir, folder, name)).includes('Quillwort'));
  const [file, other] = [await shelf.add('plan.txt', 'Project Quillwort.'), await newShelf(own)];
  await other.add('copy.txt', 'Project Quillwort.');
  await call(own, 'mutation ($id: ID!) { versionDeploy(id: $id) { userErrors { message } } }', { id: shelf.id });
  const { version } = await call<{ version: { id: string } }>(
    own,
    'mutation ($id: ID!) { versionCreate(fromId: $id) { version { id } userErrors { message } } }',
    { id: shelf.id },
  );
  const draft = shelfOf(own, shelf.agentId, version.id);
  assert.deepEqual(await draft.files(), [file]);
  assert.equal(holders('files').length, 1);

  await draft.remove(file);
  await call(own, 'mutation ($id: ID!) { agentDelete(id: $id) { userErrors { message } } }', { id: other.agentId });
  assert.deepEqual([await draft.names('quillwort'), await shelf.names('quillwort')], [[], ['plan.txt']]);
  assert.equal(await (await download(own, file)).text(), 'Project Quillwort.');

  // A rebuild puts both files in one segment of the index, as merges do over time.
  await draft.add('lasting.txt', 'This one stays.');
  await own.restart(() => rmSync(join(dir, 'index'), { recursive: true }));
  await draft.add('later.txt', 'So does this.');
  await call(own, 'mutation ($id: ID!) { versionDeploy(id: $id) { userErrors { message } } }', { id: draft.id });
  await call(own, 'mutation ($id: ID!) { versionDelete(id: $id) { userErrors { message } } }', { id: shelf.id });
  assert.equal((await download(own, file)).status, 404);
  // Files are indexed after the sweep that was asked for before them.
  for (const name of ['next.txt', 'last.txt']) await (await newShelf(own)).add(name, name);
  assert.deepEqual([holders('files'), holders('index')], [[], []]);
});

test('indexing goes on after a kill, and a lost index is rebuilt', async (t) => {
  const { own, dir, shelf } = await ownServer(t);
  assert.equal((await shelf.upload('terms.txt', paragraphs(300), true)).status, 'INDEXING');
  await own.restart();
  assert.equal((await shelf.until('terms.txt')).passages, 300);
  const hits = await shelf.search('clause299');
  assert.equal(hits.length, 1);
  await own.restart(() => rmSync(join(dir, 'index'), { recursive: true }));
  assert.deepEqual(await shelf.search('clause299'), hits);

  rmSync(join(dir, 'index'), { recursive: true });
  await shelf.add('later.txt', 'Added while the index was gone.');
  assert.deepEqual([await shelf.search('clause299'), await shelf.names('gone')], [hits, ['later.txt']]);
});

test("keyword search works before a provider's vectors come, and a subscriber sees each step", async (t) => {
  let answer = () => {};
  const allowed = new Promise<void>((resolve) => (answer = resolve));
  const provider = await listen(async (request, response) => {
    const { input } = (await json(request)) as { input: string | string[] };
    await allowed;
    const data = [input].flat().map((text, index) => ({ index, embedding: /refund|money/.test(text) ? [1, 0] : [0, 1] }));
    response.setHeader('content-type', 'application/json');
    response.end(JSON.stringify({ model: 'vectors', data, usage: { prompt_tokens: 5, total_tokens: 5 } }));
  });
  t.after(provider.stop);
  const { own, shelf } = await ownServer(
    t,
    `[knowledge]
    embeddings = "vectors"
    [models.vectors]
    provider = "openai-compatible"
    url = "${provider.url}/v1"
    name = "vectors"`,
  );
  const file = await shelf.upload('a.html', '<p>A refund takes five days.</p>');
  const url = `${own.url.replace('http', 'ws')}/graphql`;
  const client = createClient({ url, webSocketImpl: WebSocket, connectionParams: { token: own.key }, retryAttempts: 0 });
  const progress = client.iterate<{ knowledgeProgress: KnowledgeFile }>({
    query: `subscription ($id: ID!) { knowledgeProgress(versionId: $id) { ${FILE} } }`,
    variables: { id: shelf.id },
  });
  const next = async () => {
    const { status, embeddedPassages, passages } = (await progress.next()).value.data.knowledgeProgress;
    return `${status} ${embeddedPassages}/${passages}`;
  };

  assert.equal(await next(), 'STORED 0/0');
  await shelf.setSearchable(file, true);
  assert.deepEqual([await next(), await next()], ['INDEXING 0/0', 'SEARCHABLE 0/1']);
  assert.deepEqual([await shelf.names('refund'), await shelf.names('money back')], [['a.html'], []]);
  answer();
  assert.equal(await next(), 'SEARCHABLE 1/1');
  await client.dispose();

  await shelf.upload('b.txt', 'Pallets leave on Tuesdays.', true);
  await shelf.until('b.txt', ({ embeddedPassages }) => embeddedPassages === 1);
  assert.deepEqual(await shelf.names('money back'), ['a.html']);
  provider.stop();
  assert.deepEqual(await shelf.names('pallets'), ['b.txt']);
});

test('a machine that cannot get the model goes on by keyword, and says so', async (t) => {
  const hub = await listen((request) => request.socket.destroy());
  t.after(hub.stop);
  const { shelf } = await ownServer(t, `[knowledge]\nhub = "${hub.url}"`);
  await shelf.add('a.txt', 'A refund takes five days.');
  const message = await eventually('the problem', () => shelf.problem('EMBEDDINGS_UNAVAILABLE'));
  assert.match(message, /keyword.*cannot fetch/);
  assert.deepEqual(await shelf.names('refund'), ['a.txt']);
});
