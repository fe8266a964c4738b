// Times features through each interface on small and large inputs, and prints the table of wide.md.
// node wide.mjs [--parts conversation,org,result,database] [--runs 1000000] [--backup]

import { execFile } from 'node:child_process';
import { appendFileSync, cpSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { loadavg } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs, promisify } from 'node:util';
import { createClient } from 'graphql-ws';
import WebSocket from 'ws';
import { command, field, signIn } from './adapters/ambit.mjs';
import { newFolder, percentile, start } from './stage.mjs';
import { ANSWER, asking, startModel, startOrg } from './stand-ins.mjs';

const SEED = fileURLToPath(new URL('seed.py', import.meta.url));
/** A row is sampled this many times, or until its time is up. */
const SAMPLES = 11;
const ROW_MS = 1500;
const SOQL = 'SELECT Id, Name, Field0__c FROM Thing0__c';

const { values: options } = parseArgs({
  options: {
    parts: { type: 'string', default: 'conversation,org,result,database' },
    runs: { type: 'string', default: '1000000' },
    backup: { type: 'boolean', default: false },
  },
});
const parts = options.parts.split(',');
const exec = promisify(execFile);
const root = newFolder('wide');
const model = await startModel();
const orgs = { small: await startOrg(20, 10), wide: await startOrg(2000, 10), deep: await startOrg(20, 50_000) };

function expect(text, part) {
  if (!String(text).includes(part)) throw new Error(`"${part}" is not in: ${String(text).slice(0, 200)}`);
}

async function serve(dir) {
  const server = await start(dir, 'server', (port) => {
    const described = command({ port, dir, modelUrl: `${model.url}/v1` });
    const allow = JSON.stringify(Object.values(orgs).map(({ address }) => address));
    appendFileSync(join(dir, 'ambit.toml'), `[outbound]\nallow = ${allow}\n`);
    return described;
  });
  return { ...server, dir };
}

/** The ways into one server. */
function interfaces(server, headers) {
  const { http, port, dir } = server;
  const key = headers.authorization.split(' ')[1];
  const post = async (path, body, more) => JSON.parse(await http.call('POST', path, body, { ...headers, ...more }));
  const connectionParams = { token: key };
  const socket = createClient({ url: `ws://127.0.0.1:${port}/graphql`, webSocketImpl: WebSocket, connectionParams, lazy: false, onNonLazyError() {} });
  // Each gives all of an operation's results.
  const graphql = {
    HTTP: async (query) => [field(await post('/graphql', { query }))],
    async SSE(query) {
      const results = [];
      await http.stream('/graphql', { query }, (result) => results.push(field(result)), headers);
      return results;
    },
    async WebSocket(query) {
      const results = [];
      for await (const result of socket.iterate({ query })) results.push(field(result));
      return results;
    },
  };
  async function mcp(agentId, method, params) {
    const accept = 'application/json, text/event-stream';
    const { result, error } = await post(`/mcp/${agentId}`, { jsonrpc: '2.0', id: 1, method, params }, { accept });
    if (error || result.isError) throw new Error(JSON.stringify(error ?? result));
    return JSON.stringify(result);
  }
  async function cli(args, input = '') {
    const env = { AMBIT_URL: `http://127.0.0.1:${port}`, AMBIT_KEY: key, PATH: process.env.PATH };
    const running = exec(`/proc/${server.pid}/exe`, args, { cwd: dir, env, maxBuffer: 1 << 30 });
    running.child.stdin.end(input);
    return (await running).stdout;
  }
  async function batch(requests) {
    const { results } = await post('/v1/invocations', { waitSeconds: 50, requests });
    for (const result of results) expect(result.reply ?? JSON.stringify(result), ANSWER);
    return results;
  }
  const streamed = (send) => async ({ agentId, conversationId, message }) => {
    const text = JSON.stringify(message);
    const mutation = conversationId
      ? `messageSend(conversationId: "${conversationId}", text: ${text})`
      : `conversationStart(input: {agentId: "${agentId}", message: ${text}})`;
    const [{ run }] = await send(`mutation { ${mutation} { run { id } userErrors { message } } }`);
    const events = await send(`subscription { runEvents(runId: "${run.id}") { cursor ... on TextDelta { text } } }`);
    expect(events.map(({ text }) => text ?? '').join(''), ANSWER);
  };
  const turn = {
    SSE: streamed(graphql.SSE),
    WebSocket: streamed(graphql.WebSocket),
    Flow: (request) => batch([request]),
    MCP: async ({ agentId, ...rest }) => expect(await mcp(agentId, 'tools/call', { name: 'agent_ask', arguments: rest }), ANSWER),
    CLI: async ({ agentId, message }) => expect(await cli(['chat', agentId], `${message}\n`), ANSWER),
  };
  const get = (path) => http.call('GET', path, undefined, headers);
  return { ...server, graphql, mcp, cli, batch, turn, get, stop: () => (socket.dispose(), server.stop()) };
}

/** A conversation of ten messages. */
async function converse(site, agentId) {
  const [{ conversationId }] = await site.batch([{ agentId, message: 'What is the refund policy?' }]);
  await site.batch(Array(4).fill({ agentId, conversationId, message: 'And what about shipping?' }));
  return conversationId;
}

async function deploy(api, name, patch, org) {
  const agent = await api.create(name);
  const grants = [];
  for (let at = 0; at < org?.names.length; at += 100) grants.push({ scope: org.names.slice(at, at + 100), permissions: ['READ'] });
  if (org) {
    const input = { label: name, flow: 'CLIENT_CREDENTIALS', loginUrl: org.url, clientId: 'a', clientSecret: 'b', ceiling: grants };
    const { account } = await api.call(
      'mutation ($input: SalesforceConnectionInput!) { salesforceConnectionCreate(input: $input) { account { id } userErrors { message } } }',
      { input },
    );
    await api.call(`mutation { integrationAdd(agentId: "${agent.agentId}", accountId: "${account.id}") { userErrors { message } } }`);
  }
  await api.update(agent.versionId, { profile: 'You are a support agent.', grants, ...patch });
  await api.deploy(agent.versionId);
  return agent;
}

// One installation is made through the API, and its copies are grown by SQL.
const first = await serve(newFolder('wide'));
const api = signIn(first);
const plain = await deploy(api, 'Plain', {});
const tools = ['SALESFORCE_DATA', 'SALESFORCE_DESCRIBE', 'CODE'];
const connected = { tools, autonomy: 'FULL_AUTO', datasets: [{ source: SOQL, description: 'Things' }] };
const agents = {};
for (const [name, org] of Object.entries(orgs)) agents[name] = await deploy(api, name, connected, org);
const origin = interfaces(first, api.headers);
const pattern = await converse(origin, plain.agentId);
await origin.stop();

async function grown(what, count) {
  const dir = join(root, `${count}-${what}`);
  cpSync(first.dir, dir, { recursive: true });
  await exec('python3', [SEED, join(dir, 'ambit-data/ambit.db'), what, String(count)]);
  return interfaces(await serve(dir), api.headers);
}

/** Of the server's threads, to the nanosecond. */
function cpuMs({ pid }) {
  const ofThread = (id) => {
    try {
      return [[id, parseInt(readFileSync(`/proc/${pid}/task/${id}/schedstat`, 'utf8')) / 1e6]];
    } catch {
      return []; // It has just ended.
    }
  };
  return new Map(readdirSync(`/proc/${pid}/task`).flatMap(ofThread));
}

const figure = (value) => Number(value.toPrecision(value < 10 ? 2 : 3)).toLocaleString('en');

/** Times `act` on the two sides in turn, so that both meet the same noise. The first round is a warm-up, if there is another. */
async function row(feature, way, sides, act) {
  const samples = [[], []];
  try {
    const started = performance.now();
    for (let round = 0; round <= SAMPLES && performance.now() - started < ROW_MS * (round < 2 ? 4 : 1); round++) {
      for (const [index, side] of sides.entries()) {
        const given = { ...side, ...(await side.prepare?.()) };
        const [before, began] = [cpuMs(side.site), performance.now()];
        await act(given);
        const ms = performance.now() - began;
        const cpu = [...cpuMs(side.site)].reduce((sum, [id, total]) => sum + total - (before.get(id) ?? 0), 0);
        samples[index].push({ ms, cpu });
      }
    }
  } catch (error) {
    process.exitCode = 1;
    return console.log(`| ${feature} | ${way} | failed: ${error.message.replaceAll(/\s+/g, ' ').slice(0, 200)} | | | | |`);
  }
  const medians = (key) => samples.map((all) => percentile(all.slice(all.length > 1 ? 1 : 0).map((one) => one[key]), 0.5));
  const [ms, cpu] = [medians('ms'), medians('cpu')];
  console.log(`| ${[feature, way, ...[...ms, ...cpu].map(figure), `${figure(ms[1] / ms[0])}×`].join(' | ')} |`);
}

function heading(title) {
  console.log(`\n### ${title}\n\nThe load average was ${loadavg()[0].toFixed(1)}.\n`);
  console.log('| Feature | Interface | Small, ms | Large, ms | Small, CPU ms | Large, CPU ms | Large over small |');
  console.log('| --- | --- | --: | --: | --: | --: | --: |');
}

const WAYS = ['SSE', 'WebSocket', 'Flow', 'MCP', 'CLI'];
async function turns(feature, sides, message, ways = WAYS) {
  for (const way of ways) {
    await row(feature, way, sides, ({ site, agentId, conversationId, proof }) =>
      site.turn[way]({ agentId, conversationId, message: message(proof) }),
    );
  }
}
async function reads(feature, sides, query, ways = ['HTTP']) {
  for (const way of ways) await row(feature, way, sides, (side) => side.site.graphql[way](query(side)));
}
const TRANSPORTS = ['HTTP', 'WebSocket', 'SSE'];
const direct = (name, args) => ({ site, agentId }) => site.mcp(agentId, 'tools/call', { name, arguments: args });

const site = await grown('messages', 10_000);
if (parts.includes('conversation')) {
  heading('A conversation of 10 and of 10,000 messages');
  const prepare = async () => ({ conversationId: await converse(site, plain.agentId) });
  const sides = [{ site, ...plain, prepare }, { site, ...plain, conversationId: pattern }];
  const within = (fields) => ({ conversationId }) => `{ conversation(id: "${conversationId}") { ${fields} } }`;
  await reads('The last 10 messages', sides, within('messages(first: 10, reverse: true) { nodes { text } }'), TRANSPORTS);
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
if (parts.includes('org')) {
  heading('An org of 20 and of 2,000 objects, all granted');
  const sides = [agents.small, agents.wide].map((agent) => ({ site, ...agent }));
  await reads('Listing objects', sides, ({ agentId }) => `{ salesforceObjects(agentId: "${agentId}") { name } }`, TRANSPORTS);
  await row('Listing objects', 'MCP', sides, direct('salesforce_describe', {}));
  await reads('Checking a query', sides, ({ versionId }) => `{ soqlCheck(versionId: "${versionId}", soql: "${SOQL}") { allowed } }`);
  await reads("A version's problems", sides, ({ versionId }) => `{ version(id: "${versionId}") { problems { message } schemaProblems { message } } }`);
  await row('Listing tools', 'MCP', sides, ({ agentId }) => site.mcp(agentId, 'tools/list', {}));
  await row('A query with no model', 'MCP', sides, direct('salesforce_query', { soql: SOQL }));
  await turns('A turn with a query', sides, () => asking('salesforce_query', { soql: SOQL }, 'Row 9'));
}
if (parts.includes('result')) {
  heading('A result of 10 and of 50,000 rows');
  const sides = [{ site, ...agents.small, proof: 'rows=10' }, { site, ...agents.deep, proof: 'rows=50000' }];
  await reads("A dataset's preview", sides, ({ versionId }) => `{ datasetPreview(versionId: "${versionId}", index: 0) { total text } }`, TRANSPORTS);
  await row('A query with no model', 'MCP', sides, direct('salesforce_query', { soql: SOQL }));
  await turns('A turn with a query', sides, () => asking('salesforce_query', { soql: SOQL }, 'Row 9'));
  const code = `import ambit\nprint('rows=%d' % len(ambit.query('${SOQL}')))`;
  await turns('A turn whose script reads every row', sides, (proof) => asking('code_run', { code }, proof), ['SSE']);
}
await site.stop();
if (parts.includes('database')) {
  const sides = [{ site: await grown('runs', 100), ...plain }, { site: await grown('runs', Number(options.runs)), ...plain }];
  heading(`A database of 100 and of ${Number(options.runs).toLocaleString('en')} runs`);
  const ofAgent = (fields) => ({ agentId }) => `{ agent(id: "${agentId}") { ${fields} } }`;
  const conversations = (filter) => ofAgent(`conversations(everyones: true, first: 20, filter: {${filter}}) { nodes { id } }`);
  await reads('Agents by their last run', sides, () => '{ agents(orderBy: LAST_RUN) { nodes { lastRun { status } spentThisMonthUsd } } }', TRANSPORTS);
  await reads('20 conversations', sides, conversations(''));
  await reads('Those with a failed run, which are none', sides, conversations('runStatus: FAILED'));
  await reads('Those rated down, which are none', sides, conversations('rating: DOWN'));
  await reads('Those of one person, which are none', sides, conversations('starterId: "nobody"'));
  await reads('Those that wait for a person', sides, conversations('handover: [WAITING]'));
  await reads('Performance by version', sides, ofAgent('performance { runs meanDurationMs }'));
  await reads('The trust score', sides, ofAgent('trust { score }'));
  await reads('Usage', sides, () => '{ usage { nodes { __typename } } }');
  await reads('Pending approvals', sides, () => '{ pendingApprovals { nodes { id } } }');
  await row('`agent export`', 'CLI', sides, ({ site, agentId }) => site.cli(['agent', 'export', agentId]));
  await row('`doctor`', 'CLI', sides, ({ site }) => site.cli(['doctor']));
  if (options.backup) await row('`backup`', 'CLI', sides, ({ site }) => site.cli(['backup', `backup-${performance.now()}`]));
  await turns('A turn', sides, () => 'What is the refund policy?');
  await row('A batch of 200 turns', 'Flow', sides, ({ site, agentId }) => site.batch(Array(200).fill({ agentId, message: 'Hello' })));
  for (const { site } of sides) await site.stop();
}

for (const part of [model, ...Object.values(orgs)]) part.stop();
for (const dir of [root, first.dir]) rmSync(dir, { recursive: true });
