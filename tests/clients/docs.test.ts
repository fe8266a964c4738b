// Runs every `graphql` block of the README and the docs, in order, on a fresh server for each page.
//
// A block's variables come from earlier results: `agent { id }` gives `$agentId`, and any other scalar goes by its
// own name. A `json` block that directly follows one is the result that it must give. The first agent's page also has
// its `curl` and `ambit eval` commands run.

import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { generateKeyPairSync } from 'node:crypto';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test, type TestContext } from 'node:test';
import { promisify } from 'node:util';
import { buildSchema, getOperationAST, parse } from 'graphql';
import { createClient } from 'graphql-ws';
import WebSocket from 'ws';
import {
  BINARY,
  call,
  createAgent,
  eventually,
  type Output,
  type Prompt,
  ROOT,
  type Server,
  startModel,
  startPracticeOrg,
  startServer,
} from './support';

type Values = Record<string, unknown>;

const read = (path: string) => readFileSync(join(ROOT, path), 'utf8');
const DOCS = readdirSync(join(ROOT, 'docs'), { recursive: true, encoding: 'utf8' });
const PAGES = ['README.md', ...DOCS.filter((name) => name.endsWith('.md')).map((name) => `docs/${name}`)];

const BLOCK = /^```graphql\n([^`]*)```(?:\n\n```json\n([^`]*)```)?$/gm;
/** Looser than `BLOCK`, so that a block which that one misses fails its page. */
const OPENING = /(?:```|~~~)\s*(?:graphql|gql)/gi;
const COMMAND = /^```sh\n((?:curl|ambit eval) [^`]*)```$/gm;
const FIRST_AGENT = 'docs/first-agent.md';
const PRACTICE_URL = 'http://127.0.0.1:9001';

/** The fields whose `id` goes by another name than their own. */
const NOUNS: Record<string, string> = {
  latestVersion: 'version',
  approvalRequests: 'approval',
  pendingApprovals: 'approval',
  conversations: 'conversation',
  scenarios: 'scenario',
};

const KEYS = generateKeyPairSync('rsa', {
  modulusLength: 2048,
  publicKeyEncoding: { type: 'spki', format: 'pem' },
  privateKeyEncoding: { type: 'pkcs8', format: 'pem' },
});
const HANDBOOK = new File(['# Warranty\n\nA gateway has a warranty of three years.\n'], 'handbook.md');

/** Creates a task or hands over when it is asked to, and otherwise only acknowledges. */
function script({ said, results }: Prompt): Output[] {
  if (results.length === 0 && said.includes('Add a task')) {
    return [{ tool: 'salesforce_create', arguments: { object: 'Task', records: [{ Subject: 'Call Larkspur Freight' }] } }];
  }
  if (results.length === 0 && said.includes('talk to a person')) {
    return [{ tool: 'task_hand_over', arguments: { reason: 'They asked for a person.' } }];
  }
  return ['Done.'];
}

const connect = (ceiling: string) => [
  `mutation ($loginUrl: String!, $clientId: String!, $clientSecret: String!) {
    salesforceConnectionCreate(input: {
      label: "Practice", flow: CLIENT_CREDENTIALS, loginUrl: $loginUrl, clientId: $clientId,
      clientSecret: $clientSecret, ceiling: [${ceiling}]
    }) { account { id } userErrors { message } }
  }`,
  `mutation ($agentId: ID!, $accountId: ID!) {
    integrationAdd(agentId: $agentId, accountId: $accountId) { userErrors { message } }
  }`,
];
const DEPLOY_AND_DRAFT = `mutation ($versionId: ID!) {
  versionDeploy(id: $versionId) { userErrors { message } }
  versionCreate(fromId: $versionId) { version { id } userErrors { message } }
}`;
const READ_ALL = '{scope: ["*"], permissions: [READ]}';

/** What some pages need besides a deployed agent and its draft. */
const SET_UP: Record<string, string[]> = {
  'docs/runs.md': connect('{scope: ["Task"], permissions: [CREATE]}'),
  'docs/evidence.md': [
    ...connect(READ_ALL),
    `mutation ($versionId: ID!) {
      versionUpdate(id: $versionId, patch: {tools: [SALESFORCE_DATA], grants: [${READ_ALL}]}) { userErrors { message } }
    }`,
    DEPLOY_AND_DRAFT,
    `mutation ($agentId: ID!) {
      conversationStart(input: {agentId: $agentId, message: "SELECT Name, Email FROM Contact"}) { run { id } }
    }`,
  ],
};

/** Gives a server with what the page takes for granted, and the values that its reader would have. */
async function prepare(t: TestContext, page: string) {
  const org = await startPracticeOrg();
  t.after(org.stop);
  const model = ['docs/runs.md', 'docs/salesforce.md', 'docs/tasks.md'].includes(page) ? await startModel(script) : null;
  t.after(() => model?.stop());
  const server = await startServer(`[outbound]\nallow = ["${org.address}"]\n${model?.settings ?? ''}`);
  t.after(server.stop);

  const values: Values = {
    loginUrl: org.url,
    clientId: 'practice',
    clientSecret: 'practice-secret',
    username: 'integration@practice.example',
    privateKey: KEYS.privateKey,
    certificate: KEYS.publicKey,
    file: HANDBOOK,
  };
  if (['docs/api.md', 'docs/building.md', FIRST_AGENT].includes(page)) return { server, values };

  Object.assign(values, await createAgent(server, 'Help desk'));
  const setUp = ['{ viewer { organization { id } } }', DEPLOY_AND_DRAFT, ...(SET_UP[page] ?? [])];
  for (const query of setUp) await run(server, query, values);
  return { server, values };
}

/** Gives the last result of a run's or an evaluation's subscription, and the first of one that never ends. */
async function subscribe(server: Server, query: string, variables: Values): Promise<Values> {
  const client = createClient({
    url: `${server.url.replace('http', 'ws')}/graphql`,
    webSocketImpl: WebSocket,
    connectionParams: { token: server.key },
    retryAttempts: 0,
  });
  try {
    let last: Values | null | undefined;
    for await (const { data, errors } of client.iterate({ query, variables })) {
      assert.equal(errors, undefined, JSON.stringify(errors));
      last = data;
      if (!data?.runEvents && !data?.evaluationProgress) break;
    }
    assert.ok(last, 'the subscription gave nothing');
    return last;
  } finally {
    await client.dispose();
  }
}

/** Unlike `call`, it takes any number of root fields. */
async function post(server: Server, query: string, variables: Values): Promise<Values> {
  if (variables.file) return { upload: await call(server, query, variables) };
  const response = await fetch(`${server.url}/graphql`, {
    method: 'POST',
    headers: { authorization: `Bearer ${server.key}`, 'content-type': 'application/json' },
    body: JSON.stringify({ query, variables }),
  });
  const { data, errors } = (await response.json()) as { data: Values; errors?: unknown };
  assert.equal(errors, undefined, JSON.stringify(errors));
  return data;
}

/** Gives a result's scalars by name, and fails on a user error or on names that the org does not have. */
function collect(value: unknown, parent: string, found: Values = {}): Values {
  if (parent === 'userErrors' || parent === 'schemaProblems') assert.deepEqual(value, []);
  if (parent === 'knowledgeSearch') assert.notDeepEqual(value, []);
  if (Array.isArray(value)) {
    for (const item of value) collect(item, parent, found);
  } else if (typeof value === 'object' && value !== null) {
    for (const [name, member] of Object.entries(value)) {
      if (typeof member === 'object') collect(member, name === 'nodes' ? parent : name, found);
      else found[name === 'id' ? `${NOUNS[parent] ?? parent}Id` : name] = member;
    }
  }
  return found;
}

/** Does what a reader would before going on: signs in, and waits for a file or a run. */
async function settle(server: Server, found: Values, values: Values) {
  if (found.authorizeUrl) assert.match(await (await fetch(String(found.authorizeUrl))).text(), /is connected/);
  if (found.fileId || found.status === 'INDEXING') {
    await eventually('the file to be searchable', async () => {
      const { knowledgeFiles } = await call<{ knowledgeFiles: { status: string }[] }>(
        server,
        'query ($id: ID!) { version(id: $id) { knowledgeFiles { status } } }',
        { id: values.versionId },
      );
      return knowledgeFiles.every(({ status }) => status === 'SEARCHABLE') || undefined;
    });
  }
  if (found.runId) {
    const { status, error, toolCalls } = await eventually('the run to end or to wait', async () => {
      const run = await call<{ status: string; error: string | null; toolCalls: { outcome: string | null }[] }>(
        server,
        'query ($id: ID!) { run(id: $id) { status error toolCalls { outcome result } } }',
        { id: found.runId },
      );
      return ['QUEUED', 'RUNNING'].includes(run.status) ? undefined : run;
    });
    assert.ok(['COMPLETED', 'WAITING'].includes(status), `the run is ${status}: ${error}`);
    const amiss = toolCalls.filter(({ outcome }) => ![null, 'OK', 'SIMULATED'].includes(outcome));
    assert.deepEqual(amiss, []);
  }
}

async function run(server: Server, query: string, values: Values): Promise<Values> {
  const operation = getOperationAST(parse(query));
  assert.ok(operation, 'a block holds one operation');
  const names = (operation.variableDefinitions ?? []).map(({ variable }) => variable.name.value);
  const variables = Object.fromEntries(names.map((name) => [name, values[name]]));
  const data = await (operation.operation === 'subscription' ? subscribe : post)(server, query, variables);
  Object.assign(values, collect(data, ''));
  for (const [name, field] of Object.entries(data)) await settle(server, collect(field, name), values);
  return data;
}

async function runCommand(server: Server, command: string, values: Values) {
  const env = { PATH: process.env.PATH, BINARY, AMBIT_URL: server.url, AMBIT_KEY: server.key, AGENT_ID: String(values.agentId) };
  const { stdout } = await promisify(execFile)('sh', ['-c', command.replace(/^ambit /, '"$BINARY" ')], { env });
  assert.match(stdout, command.startsWith('curl') ? /"COMPLETED".*"WAITING"/ : /2 passed and 0 failed/);
}

for (const page of PAGES) {
  const text = read(page);
  const openings = text.match(OPENING)?.length ?? 0;
  if (openings === 0) continue;

  test(`the operations in ${page} work`, { timeout: 180_000 }, async (t) => {
    const blocks = [...text.matchAll(BLOCK)];
    assert.equal(blocks.length, openings, 'a block is written in a way that this test does not run');
    const { server, values } = await prepare(t, page);
    const commands = page === FIRST_AGENT ? [...text.matchAll(COMMAND)] : [];
    for (const block of [...blocks, ...commands].sort((a, b) => a.index - b.index)) {
      const { 1: source, 2: expected, index } = block;
      await t.test(`line ${text.slice(0, index).split('\n').length}`, async () => {
        if (commands.includes(block)) return runCommand(server, source, values);
        const data = await run(server, source.replace(PRACTICE_URL, String(values.loginUrl)), values);
        if (expected) assert.deepEqual(data, JSON.parse(expected));
      });
    }
  });
}

test('every field that docs/features.md names is in the schema', () => {
  const schema = buildSchema(read('graphql/schema.graphql'));
  const has = (typeName: string, field: string) => {
    const type = schema.getType(typeName);
    return type !== undefined && 'getFields' in type && field in type.getFields();
  };
  const names = [...read('docs/features.md').matchAll(/`(\w+\.\w+|[a-z]\w*)`/g)].map(([, name]) => name);
  const missing = names.filter((name) => {
    const [first, field] = name.split('.');
    return field ? !has(first, field) : !['Query', 'Mutation', 'Subscription'].some((root) => has(root, first));
  });
  assert.notEqual(names.length, 0);
  assert.deepEqual(missing, []);
});
