// Measures knowledge search through the GraphQL API: node knowledge.mjs [--scifact DIR] [--split test] PART...
// Prints one JSON line for each figure. knowledge.md says what each part does.

import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, openAsBlob, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { homedir, loadavg } from 'node:os';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual, parseArgs } from 'node:util';
import { command, signIn } from './adapters/ambit.mjs';
import { client } from './client.mjs';
import { realDocuments } from './documents.mjs';
import { freePort, launch } from './process.mjs';

const CACHE = process.env.XDG_CACHE_HOME || join(homedir(), '.cache');
const HOME = join(process.env.BENCH_HOME || join(CACHE, 'ambit-bench'), 'knowledge');
/** What the server needs of the shell to reach the model's hub. */
const HUB_VARIABLES = ['HF_ENDPOINT', 'SSL_CERT_FILE', 'SSL_CERT_DIR'];
const UPLOADERS = 4;
const WARM_UP = 30;
const DIMENSIONS = 384;
/** Those that Ambit leaves out of a query. FTS5 is spared them too. */
const STOP_WORDS = new Set(
  `a an and are as at be but by for if in into is it no not of on or such that the their then there these they this to
  was will with`.split(/\s+/),
);

const CREATE = `mutation ($name: String!) {
  agentCreate(input: {name: $name}) { agent { latestVersion { id } } userErrors { message } }
}`;
const UPLOAD = `mutation ($id: ID!, $file: Upload!, $searchable: Boolean!) {
  knowledgeFileUpload(versionId: $id, file: $file, searchable: $searchable) { userErrors { message } }
}`;
const FILES = `query ($id: ID!) {
  version(id: $id) { knowledgeFiles { name status reason passages embeddedPassages } problems { code message } }
}`;
const SEARCH = `query ($id: ID!, $query: String!, $first: Int) {
  knowledgeSearch(versionId: $id, query: $query, first: $first) { file { name } page text score }
}`;

/** Reads passages and queries as JSON, and prints each query's milliseconds. The index is kept. */
const FTS5 = `
import json, sqlite3, sys, time
given, db = json.load(sys.stdin), sqlite3.connect(sys.argv[1])
db.execute("pragma mmap_size = 1000000000")
if given["passages"]:
    db.execute("create virtual table t using fts5(text, tokenize = 'porter unicode61')")
    db.executemany("insert into t values (?)", ([text] for text in given["passages"]))
    db.execute("insert into t(t) values ('optimize')")
    db.commit()
def timed(query):
    started = time.perf_counter()
    db.execute("select text from t where t match ? order by rank limit 10", [query]).fetchall()
    return (time.perf_counter() - started) * 1000
print(json.dumps([timed(query) for query in given["queries"]]))
`;

const { values: options, positionals } = parseArgs({
  allowPositionals: true,
  options: { scifact: { type: 'string' }, split: { type: 'string', default: 'test' } },
});

const round = (number, digits = 2) => Number(number.toFixed(digits));
const sum = (items, of) => items.reduce((total, item, at) => total + of(item, at), 0);
const report = (figures) => console.log(JSON.stringify({ ...figures, load: round(loadavg()[0], 1) }));
const wordsOf = (text) => text.toLowerCase().match(/[\p{L}\p{N}]+/gu).filter((word) => !STOP_WORDS.has(word));

function percentiles(times) {
  const sorted = times.toSorted((a, b) => a - b);
  const at = (share) => round(sorted[Math.ceil(share * sorted.length) - 1]);
  return { msP50: at(0.5), msP99: at(0.99) };
}

function linesOf(path) {
  if (!options.scifact) throw new Error("this part needs --scifact DIR, a copy of SciFact in BEIR's layout");
  return readFileSync(join(options.scifact, path), 'utf8').trim().split('\n');
}

const recordsOf = (path) => linesOf(path).map((line) => JSON.parse(line));
const claims = () => recordsOf('queries.jsonl').map(({ text }) => text);

function seeded(seed) {
  return () => (seed = (Math.imul(seed, 1664525) + 1013904223) >>> 0) / 2 ** 32;
}

/** Gives a maker of paragraphs of SciFact's sentences, drawn at random. Each is cut into exactly one passage. */
function writer() {
  const all = recordsOf('corpus.jsonl').flatMap(({ text }) => text.replace(/\s+/g, ' ').trim().split(/(?<=\.) (?=[A-Z])/));
  const [sentences, random] = [all.filter(({ length }) => length < 500), seeded(1)];
  const draw = () => sentences[Math.floor(random() * sentences.length)];
  const paragraph = () => {
    let text = draw();
    while (text.length < 1020) text += ` ${draw()}`;
    return text;
  };
  return (count) => Array.from({ length: count }, paragraph);
}

const textFile = (name, paragraphs) => new File([paragraphs.join('\n\n')], `${name}.txt`);

function field({ data, errors }) {
  if (errors) throw new Error(errors[0].message);
  const [value] = Object.values(data);
  if (value.userErrors?.length) throw new Error(value.userErrors[0].message);
  return value;
}

async function times(count, work) {
  let next = 0;
  const worker = async () => {
    while (next < count) await work(next++);
  };
  await Promise.all(Array.from({ length: UPLOADERS }, worker));
}

/** A server with one agent. Its folder is used again by later runs once `keep` has been called. */
async function open(name, settings = '[knowledge]\nembeddings = "off"') {
  const [dir, port] = [join(HOME, name), await freePort()];
  const keptPath = join(dir, 'kept.json');
  const kept = existsSync(keptPath) ? JSON.parse(readFileSync(keptPath, 'utf8')) : undefined;
  if (!kept) rmSync(dir, { recursive: true, force: true });
  mkdirSync(dir, { recursive: true });
  const [http, start] = [client(port), command({ port, dir })];
  writeFileSync(join(dir, 'ambit.toml'), `listen = "127.0.0.1:${port}"\n${settings}\n`);
  const env = Object.fromEntries(HUB_VARIABLES.map((variable) => [variable, process.env[variable]]));
  const running = await launch({ ...start, env }, http, dir, join(dir, 'server.log'));
  const { headers } = kept ?? signIn({ http, dir });
  const call = async (query, variables) =>
    field(JSON.parse(await http.call('POST', '/graphql', { query, variables }, headers)));
  const create = async (name) => (await call(CREATE, { name })).agent.latestVersion.id;
  const versionId = kept?.versionId ?? (await create(name));
  return {
    dir,
    create,
    isNew: !kept,
    usage: running.usage,
    keep: () => writeFileSync(keptPath, JSON.stringify({ headers, versionId })),
    search: (query, first = 10) => call(SEARCH, { id: versionId, query, first }),
    async upload(file, { id = versionId, name = file.name, searchable = true } = {}) {
      const body = new FormData();
      body.set('operations', JSON.stringify({ query: UPLOAD, variables: { id, searchable, file: null } }));
      body.set('map', JSON.stringify({ file: ['variables.file'] }));
      body.set('file', file, name);
      field(await (await fetch(`http://127.0.0.1:${port}/graphql`, { method: 'POST', headers, body })).json());
    },
    /** Gives the files once none is being read or, with `embedded`, being embedded. */
    async settle({ id = versionId, embedded = false } = {}) {
      const isBusy = (file) => file.status === 'INDEXING' || (embedded && file.embeddedPassages < file.passages);
      for (;;) {
        const { knowledgeFiles: files, problems } = await call(FILES, { id });
        const failure = problems.find(({ code }) => code === 'EMBEDDINGS_UNAVAILABLE');
        if (failure) throw new Error(failure.message);
        if (!files.some(isBusy)) return files;
        await sleep(embedded ? 5000 : 20 + files.length / 5);
      }
    },
    async stop() {
      http.close();
      await running.stop();
      if (!existsSync(keptPath)) rmSync(dir, { recursive: true });
    },
  };
}

/** Asks each server in turn, so that all of them meet the same noise. Gives each one's figures and hits. */
async function timeSearches(servers, queries, first) {
  const results = servers.map(() => ({ times: [], hits: [] }));
  for (const server of servers) for (const query of queries.slice(-WARM_UP)) await server.search(query, first);
  for (const query of queries) {
    for (const [at, server] of servers.entries()) {
      const started = performance.now();
      results[at].hits.push(await server.search(query, first));
      results[at].times.push(performance.now() - started);
    }
  }
  return results.map(({ times, hits }) => ({ figures: { queries: queries.length, ...percentiles(times) }, hits }));
}

async function scifact() {
  const relevant = new Map();
  for (const [query, document] of linesOf(`qrels/${options.split}.tsv`).slice(1).map((line) => line.split('\t'))) {
    relevant.set(query, new Set(relevant.get(query)).add(`${document}.txt`));
  }
  const queries = recordsOf('queries.jsonl').filter(({ _id }) => relevant.has(_id));
  const gain = (marks) => sum(marks.slice(0, 10), (mark, at) => Number(mark) / Math.log2(at + 2));
  for (const [search, embeddings] of [['keyword', 'off'], ['fused', 'local']]) {
    const server = await open('scifact', `[knowledge]\nembeddings = "${embeddings}"`);
    if (server.isNew) {
      const corpus = recordsOf('corpus.jsonl');
      await times(corpus.length, (at) => server.upload(textFile(corpus[at]._id, [corpus[at].title, corpus[at].text])));
      server.keep();
    }
    const files = await server.settle({ embedded: search === 'fused' });
    const figures = { passages: sum(files, (file) => file.passages), readyCpuSeconds: server.usage().cpuMs / 1000 };
    const [found] = await timeSearches([server], queries.map(({ text }) => text), 40);
    const total = sum(queries, ({ _id }, at) => {
      const [wanted, ranked] = [relevant.get(_id), new Set(found.hits[at].map(({ file }) => file.name))];
      return gain([...ranked].map((name) => wanted.has(name))) / gain([...wanted].map(() => true));
    });
    const ndcg10 = round(total / queries.length, 4);
    report({ part: 'scifact', split: options.split, search, ndcg10, ...figures, ...found.figures });
    await server.stop();
  }
}

/** An embedding provider whose vectors are random, and cost a search as much as any. */
async function startProvider() {
  const random = seeded(2);
  const vector = (_, index) => {
    const embedding = Array.from({ length: DIMENSIONS }, () => Math.round(random() * 200 - 100) / 100);
    return { object: 'embedding', index, embedding };
  };
  const provider = createServer(async (request, response) => {
    const data = [(await json(request)).input].flat().map(vector);
    response.setHeader('content-type', 'application/json');
    response.end(JSON.stringify({ object: 'list', model: 'random', data, usage: { prompt_tokens: 1, total_tokens: 1 } }));
  });
  await once(provider.listen(0, '127.0.0.1').unref(), 'listening');
  return `[knowledge]
    embeddings = "random"
    [models.random]
    provider = "openai-compatible"
    url = "http://127.0.0.1:${provider.address().port}/v1"
    name = "random"
    input_price = 0.0
    output_price = 0.0`;
}

/** Whole claims, and the first two words of each. */
function scaleQueries() {
  const whole = claims();
  return Object.entries({ claims: whole, 'two words': whole.map((claim) => wordsOf(claim).slice(0, 2).join(' ')) });
}

async function scale() {
  for (const [search, settings] of [['keyword'], ['fused', await startProvider()]]) {
    const server = await open('scale', settings);
    if (server.isNew) {
      const write = writer();
      await times(1000, (at) => server.upload(textFile(`volume ${at}`, write(100))));
      server.keep();
    }
    const passages = sum(await server.settle({ embedded: search === 'fused' }), (file) => file.passages);
    for (const [kind, queries] of scaleQueries()) {
      const [{ figures }] = await timeSearches([server], queries);
      report({ part: 'scale', search, passages, kind, ...figures });
    }
    await server.stop();
  }
}

function fts5() {
  mkdirSync(HOME, { recursive: true });
  const path = join(HOME, 'fts5.db');
  for (const [kind, all] of scaleQueries()) {
    const some = [...all.slice(-WARM_UP), ...all.filter((_, at) => at % 4 === 0)];
    const queries = some.map((query) => [...new Set(wordsOf(query))].map((word) => `"${word}"`).join(' OR '));
    const input = JSON.stringify({ passages: existsSync(path) ? [] : writer()(100_000), queries });
    const taken = JSON.parse(execFileSync('python3', ['-c', FTS5, path], { input })).slice(WARM_UP);
    report({ part: 'fts5', kind, queries: taken.length, ...percentiles(taken) });
  }
}

async function neighbours() {
  const [crowds, servers] = [[0, 1000], []];
  for (const others of crowds) {
    const server = await open(`beside-${others}`);
    if (server.isNew) {
      const write = writer();
      const own = Array.from({ length: 10 }, (_, at) => textFile(`volume ${at}`, write(20)));
      // Its files come between the others', as they would over time.
      for (const [batch, file] of own.entries()) {
        await times(others / own.length, async (at) =>
          server.upload(textFile('volume', write(100)), { id: await server.create(`Other ${batch} ${at}`) }),
        );
        await server.upload(file);
      }
      server.keep();
    }
    await server.settle();
    servers.push(server);
  }
  const results = await timeSearches(servers, claims());
  for (const [at, { figures, hits }] of results.entries()) {
    report({ part: 'neighbours', others: crowds[at], ...figures, sameHits: isDeepStrictEqual(hits, results[0].hits) });
    await servers[at].stop();
  }
}

async function growth() {
  const write = writer();
  for (const [count, paragraphs] of [[1, 4000], [1, 40_000], [100, 40], [1000, 40]]) {
    const files = Array.from({ length: count }, (_, at) => textFile(`volume ${at}`, write(paragraphs)));
    const server = await open('growth');
    let peakWithReaderMb = 0;
    const watch = setInterval(() => (peakWithReaderMb = Math.max(peakWithReaderMb, server.usage().rssMb)), 100);
    const [before, started] = [server.usage(), performance.now()];
    await times(count, (at) => server.upload(files[at]));
    const passages = sum(await server.settle(), (file) => file.passages);
    const [after, seconds] = [server.usage(), round((performance.now() - started) / 1000)];
    clearInterval(watch);
    report({
      part: 'growth',
      files: count,
      mb: round(sum(files, ({ size }) => size) / 2 ** 20, 1),
      passages,
      seconds,
      cpuSeconds: (after.cpuMs - before.cpuMs) / 1000,
      idleMb: round(before.rssMb, 0),
      peakMb: round(after.peakRssMb, 0),
      peakWithReaderMb: round(peakWithReaderMb, 0),
    });
    await server.stop();
  }
}

async function upload() {
  const server = await open('upload');
  await server.upload(new File(['A first upload pages in the code.'], 'small.txt'), { searchable: false });
  const before = server.usage();
  await server.upload(new File([Buffer.alloc(50 << 20, 'large ')], 'large.txt'), { searchable: false });
  report({ part: 'upload', mb: 50, beforeMb: round(before.rssMb, 1), peakMb: round(server.usage().peakRssMb, 1) });
  await server.stop();
}

async function documents() {
  const [all, server] = [realDocuments(join(HOME, 'documents')), await open('real')];
  const letters = (text) => text.normalize('NFKC').replace(/[^\p{L}\p{N}]/gu, '');
  for (const { name, path } of all) await server.upload(await openAsBlob(path), { name });
  const files = await server.settle();
  for (const { name, lastPage, sentence } of all) {
    const { status, reason, passages } = files.find((file) => file.name === name);
    const hits = await server.search(sentence, 100);
    const isThere = ({ file, page }) => file.name === name && (page === null || page === lastPage);
    const at = hits.findIndex((hit) => isThere(hit) && letters(hit.text).includes(letters(sentence)));
    const found = { rank: at < 0 ? null : at + 1, page: hits[at]?.page };
    report({ part: 'documents', name, status, reason, passages, lastPage, ...found, sentence });
  }
  await server.stop();
}

const PARTS = { scifact, scale, fts5, neighbours, growth, upload, documents };
if (positionals.some((part) => !Object.hasOwn(PARTS, part))) {
  console.error(`the parts are ${Object.keys(PARTS).join(', ')}`);
  process.exit(2);
}
for (const part of positionals.length ? positionals : Object.keys(PARTS)) await PARTS[part]();
