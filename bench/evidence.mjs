// Times the organization-wide answers: node evidence.mjs [--agents 1000] [--calls 1000000] [--samples 100]
// It needs the sqlite3 program. Prints one JSON line for each question, as of now and as of an earlier time.

import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { command, signIn } from './adapters/ambit.mjs';
import { freePort } from './process.mjs';
import { newFolder, percentile, start } from './stage.mjs';

const USERS = 200;
const BUILDERS = 16;
const WARM_UP = 5;
const RECORDS = 100_000;
const HISTORY_MS = 90 * 86_400_000;
/** One call in ten touches it. */
const BUSY_RECORD = '001900000000000AAA';
const FIELDS = {
  Account: ['Name', 'Industry', 'BillingCity'],
  Contact: ['Name', 'Title', 'Email', 'AccountId'],
  Case: ['Subject', 'Status', 'Priority'],
  Opportunity: ['Name', 'Amount', 'StageName'],
};

const EXPOSURE = `query ($target: String!, $asOf: DateTime) {
  exposure(target: $target, asOf: $asOf) { nodes { agentId name active revision permissions environments onlySomeRows } }
}`;
const RUNNERS = 'query ($agentId: ID!, $asOf: DateTime) { agentRunners(agentId: $agentId, asOf: $asOf) { kind id name } }';
const ACCESSES = `query ($recordId: String!, $asOf: DateTime) {
  accesses(filter: {recordId: $recordId, asOf: $asOf}) {
    nodes { createdAt agentId runId requesterId approverId revision tool outcome changedFields recordIds ceiling { scope } }
  }
}`;
const CONNECT = `mutation ($loginUrl: String!) {
  salesforceConnectionCreate(input: {
    label: "Practice", flow: CLIENT_CREDENTIALS, loginUrl: $loginUrl, clientId: "practice", clientSecret: "practice-secret",
    ceiling: [{scope: ["*"], permissions: [READ, UPDATE]}], dailyCallBudget: 100000
  }) { account { id } userErrors { message } }
}`;
const ATTACH = `mutation ($agentId: ID!, $accountId: ID!) {
  integrationAdd(agentId: $agentId, accountId: $accountId) { userErrors { message } }
}`;
const EDIT_LIVE = `mutation ($id: ID!, $patch: VersionPatch!) {
  versionUpdate(id: $id, patch: $patch, live: true) { userErrors { message } }
}`;
const ADD_USER = 'mutation ($name: String!) { userCreate(input: {name: $name, role: MEMBER}) { userErrors { message } } }';

const number = (value) => ({ type: 'string', default: String(value) });
const { values } = parseArgs({ options: { agents: number(1000), calls: number(1_000_000), samples: number(100) } });
const [agents, calls, samples] = [values.agents, values.calls, values.samples].map(Number);
if (!(agents >= 1 && calls >= 2 * RECORDS && samples >= 1)) {
  console.error(`it takes at least 1 agent, ${2 * RECORDS} calls and 1 sample`);
  process.exit(2);
}

async function inParallel(items, work) {
  const queue = items.entries();
  const builder = async () => {
    for (const [index, item] of queue) await work(item, index);
  };
  await Promise.all(Array.from({ length: BUILDERS }, builder));
}

/** Every agent has four objects, and one in a hundred has Contact.Birthdate too. */
function grants(index, permissions) {
  return Object.entries(FIELDS).map(([object, fields]) => ({
    scope: [object],
    permissions,
    fields: object === 'Contact' && index % 100 === 0 ? [...fields, 'Birthdate'] : fields,
  }));
}

/** Each agent is deployed, and changed twice. Gives one agent, and a time before those changes. */
async function build(api, loginUrl) {
  const { account } = await api.call(CONNECT, { loginUrl });
  await inParallel([...Array(USERS)], (_, index) => api.call(ADD_USER, { name: `Member ${index}` }));
  const made = [...Array(agents)];
  await inParallel(made, async (_, index) => {
    const { agentId, versionId } = (made[index] = await api.create(`Agent ${index}`));
    await api.call(ATTACH, { agentId, accountId: account.id });
    await api.update(versionId, { tools: ['SALESFORCE_DATA'], grants: grants(index, ['READ']) });
    await api.deploy(versionId);
  });
  const beforeChanges = new Date().toISOString();
  await inParallel(made, async ({ agentId, versionId }, index) => {
    for (const permissions of [['READ', 'UPDATE'], ['READ']]) {
      await api.call(EDIT_LIVE, { id: versionId, patch: { grants: grants(index, permissions) } });
    }
    const body = { requests: [{ agentId, message: 'SELECT Name, Email FROM Contact LIMIT 3' }] };
    const [{ status }] = JSON.parse(await server.http.call('POST', '/v1/invocations', body, api.headers)).results;
    if (status !== 'COMPLETED') throw new Error(`a run is ${status}`);
  });
  return { agentId: made[0].agentId, beforeChanges };
}

/** Copies the real calls over the last 90 days. Each copy touches three records, and has an id that sorts by its time. */
function multiply(database) {
  const sql = `PRAGMA synchronous = OFF; PRAGMA cache_size = -1000000; BEGIN;
    CREATE TEMP TABLE real AS SELECT * FROM access WHERE outcome = '"OK"';
    CREATE TEMP TABLE copy AS
      SELECT n, at, printf('call_%012x%020x', at, n) AS id FROM (
        SELECT value AS n, ${Date.now() - HISTORY_MS} + value * ${Math.floor(HISTORY_MS / calls)} AS at
        FROM generate_series(0, ${calls - agents - 1}));
    INSERT INTO access (id, run_id, created_at, organization_id, agent_id, requester_id, approver_id, version_id, revision,
                        account_id, ceiling_id, tool, outcome, test, uses, changed)
      SELECT copy.id, 'run' || substr(copy.id, 5), at, organization_id, agent_id, requester_id, approver_id, version_id, revision,
             account_id, ceiling_id, tool, outcome, test, uses, changed
      FROM copy JOIN real ON real.rowid = n % ${agents} + 1;
    INSERT INTO touch (record_id, access_id)
      SELECT printf('0039%011dAAA', (n * 3 + value) * 7919 % ${RECORDS}), id FROM copy, generate_series(0, 2)
      UNION ALL SELECT '${BUSY_RECORD}', id FROM copy WHERE n % 10 = 0 ORDER BY 1, 2;
    COMMIT; SELECT count(*) FROM access;`;
  const stored = Number(execFileSync('sqlite3', ['-bail', database, sql]));
  if (stored !== calls) throw new Error(`${stored} calls are stored`);
}

async function measure(api, query, variables) {
  const times = [];
  let rows;
  for (let sample = -WARM_UP; sample < samples; sample++) {
    const started = performance.now();
    const answer = await api.call(query, variables(sample + WARM_UP));
    if (sample >= 0) times.push(performance.now() - started);
    rows = (answer.nodes ?? answer).length;
    if (rows === 0) throw new Error('an answer was empty');
  }
  const at = (share) => Number(percentile(times, share).toFixed(1));
  return { rows, msP50: at(0.5), msP99: at(0.99) };
}

const dir = newFolder('evidence');
const orgPort = await freePort();
const [binary] = command({ port: 0, dir }).argv;
const org = spawn(binary, ['practice-org', '--listen', `127.0.0.1:${orgPort}`], { stdio: ['ignore', 'pipe', 'inherit'] });
process.on('exit', () => org.kill());
await once(org.stdout, 'data');
const env = { AMBIT_OUTBOUND__ALLOW: `["127.0.0.1:${orgPort}"]` };
const server = await start(dir, 'server', (port) => ({ ...command({ port, dir }), env }));
const api = signIn({ http: server.http, dir });

const { agentId, beforeChanges } = await build(api, `http://127.0.0.1:${orgPort}`);
multiply(join(dir, 'ambit-data/ambit.db'));

const midway = new Date(Date.now() - HISTORY_MS / 2).toISOString();
const anyRecord = (sample) => `0039${String((sample * 997) % RECORDS).padStart(11, '0')}AAA`;
const questions = [
  ['exposure, a field of every agent', EXPOSURE, beforeChanges, () => ({ target: 'Contact.Email' })],
  ['exposure, a field of one in 100', EXPOSURE, beforeChanges, () => ({ target: 'Contact.Birthdate' })],
  ['agentRunners', RUNNERS, beforeChanges, () => ({ agentId })],
  ['accesses, an ordinary record', ACCESSES, midway, (sample) => ({ recordId: anyRecord(sample) })],
  ['accesses, a record in one call of 10', ACCESSES, midway, () => ({ recordId: BUSY_RECORD })],
];
for (const [question, query, earlier, variables] of questions) {
  for (const asOf of [null, earlier]) {
    const figures = await measure(api, query, (sample) => ({ ...variables(sample), asOf }));
    console.log(JSON.stringify({ agents, calls, question, asOf: asOf !== null, ...figures }));
  }
}

await server.stop();
org.kill();
rmSync(dir, { recursive: true });
