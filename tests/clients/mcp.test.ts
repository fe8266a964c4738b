// The official MCP client, against an agent that may read three fields of one object and create tasks.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { CallToolResultSchema } from '@modelcontextprotocol/sdk/types.js';
import { call, createAgent, type Server, startModel, startPracticeOrg, startServer } from './support';

const SUBJECT = 'Call Larkspur Freight';
const GRANTS = [
  { scope: ['Account'], permissions: ['READ'], fields: ['Name', 'Industry', 'BillingCity'] },
  { scope: ['Task'], permissions: ['READ', 'CREATE'], fields: ['Subject'] },
];

async function deployAgent(server: Server, loginUrl: string, mcpTools: boolean) {
  const { agentId, versionId } = await createAgent(server, mcpTools ? 'Open desk' : 'Closed desk');
  const ceiling = [{ scope: ['Account', 'Contact', 'Task'], permissions: ['READ', 'CREATE', 'UPDATE'] }];
  const client = { clientId: 'practice', clientSecret: 'practice-secret' };
  const { account } = await call<{ account: { id: string } }>(
    server,
    `mutation ($input: SalesforceConnectionInput!) {
      salesforceConnectionCreate(input: $input) { account { id } userErrors { message } }
    }`,
    { input: { label: `For ${agentId}`, flow: 'CLIENT_CREDENTIALS', loginUrl, ...client, ceiling } },
  );
  await call(
    server,
    `mutation ($agentId: ID!, $accountId: ID!) {
      integrationAdd(agentId: $agentId, accountId: $accountId) { userErrors { message } }
    }`,
    { agentId, accountId: account.id },
  );
  await call(
    server,
    'mutation ($id: ID!, $patch: VersionPatch!) { versionUpdate(id: $id, patch: $patch) { userErrors { message } } }',
    { id: versionId, patch: { tools: ['SALESFORCE_DATA'], grants: GRANTS, mcpTools } },
  );
  await call(server, 'mutation ($id: ID!) { versionDeploy(id: $id) { userErrors { message } } }', { id: versionId });
  return agentId;
}

/** A user who may run agents, and not edit them. */
async function createMember(server: Server) {
  const { user } = await call<{ user: { id: string } }>(
    server,
    'mutation { userCreate(input: {name: "Desktop assistant", role: MEMBER}) { user { id } userErrors { message } } }',
  );
  const { secret } = await call<{ secret: string }>(
    server,
    'mutation ($id: ID!) { apiKeyCreate(input: {label: "MCP", userId: $id}) { secret userErrors { message } } }',
    { id: user.id },
  );
  return { id: user.id, key: secret };
}

async function use(client: Client, name: string, args: Record<string, unknown>) {
  const result = CallToolResultSchema.parse(await client.callTool({ name, arguments: args }));
  const text = result.content.map((part) => (part.type === 'text' ? part.text : '')).join('');
  return { text, isError: result.isError ?? false, structured: result.structuredContent ?? {} };
}

const toolsOf = async (client: Client) => (await client.listTools()).tools.map(({ name }) => name).sort();

test('an MCP client', { timeout: 180_000 }, async (t) => {
  const org = await startPracticeOrg();
  t.after(org.stop);
  let modelCalls = 0;
  const model = await startModel(({ messages }) => {
    modelCalls += 1;
    return [`That was question ${messages.filter(({ role }) => role === 'user').length}.`];
  });
  t.after(model.stop);
  const server = await startServer(`[outbound]\nallow = ["${org.address}"]\n${model.settings}`);
  t.after(server.stop);

  async function connect(agentId: string, key: string) {
    const client = new Client({ name: 'test', version: '1' });
    const requestInit = { headers: { authorization: `Bearer ${key}` } };
    await client.connect(new StreamableHTTPClientTransport(new URL(`${server.url}/mcp/${agentId}`), { requestInit }));
    t.after(() => client.close());
    return client;
  }
  const agentId = await deployAgent(server, org.url, true);
  const member = await createMember(server);
  const client = await connect(agentId, member.key);

  await t.test('lists the tools', async () => {
    const tools = await toolsOf(client);
    for (const name of ['agent_ask', 'run_wait', 'salesforce_query', 'salesforce_create']) {
      assert.ok(tools.includes(name), `${name} is not among ${tools}`);
    }
  });

  await t.test('gets the three granted fields, and no other', async () => {
    const soql = "SELECT FIELDS(STANDARD) FROM Account WHERE Name = 'Larkspur Freight'";
    const { text, isError } = await use(client, 'salesforce_query', { soql });
    assert.equal(isError, false, text);
    for (const value of ['Larkspur Freight', 'Transportation', 'Rotterdam']) assert.ok(text.includes(value), text);
    assert.doesNotMatch(text, /48000000|AnnualRevenue|Netherlands/);
  });

  await t.test('is refused outside the grants, though the ceiling allows it', async () => {
    for (const soql of [
      'SELECT AnnualRevenue FROM Account',
      'SELECT Name FROM Account WHERE AnnualRevenue > 10000000',
      'SELECT Name FROM Contact',
      'SELECT Name, (SELECT Email FROM Contacts) FROM Account',
    ]) {
      const { text, isError } = await use(client, 'salesforce_query', { soql });
      assert.ok(isError, `${soql} gave ${text}`);
      assert.match(text, /grants|no child relationship named Contacts that this agent may read/);
    }
    const { text, isError } = await use(client, 'salesforce_create', { object: 'Account', records: [{ Name: 'New' }] });
    assert.ok(isError, text);
  });

  await t.test('writes only after an approval, and is in the audit log', async () => {
    const soql = `SELECT Subject FROM Task WHERE Subject = '${SUBJECT}'`;
    const copies = async () => (await use(client, 'salesforce_query', { soql })).text.split(SUBJECT).length - 1;
    const waiting = await use(client, 'salesforce_create', { object: 'Task', records: [{ Subject: SUBJECT }] });
    const { nodes: approvals } = await call<{ nodes: { id: string; runId: string }[] }>(
      server,
      '{ pendingApprovals { nodes { id runId } } }',
    );
    assert.equal(approvals.length, 1);
    const [{ id, runId }] = approvals;
    assert.ok(waiting.text.includes(runId) && waiting.text.includes('run_wait'), waiting.text);
    assert.equal(await copies(), 0);

    await call(server, 'mutation ($id: ID!) { approvalDecide(id: $id, approve: true) { userErrors { message } } }', {
      id,
    });
    const done = await use(client, 'run_wait', { runId });
    assert.equal(done.isError, false, done.text);
    assert.equal(await copies(), 1);

    const { nodes: entries } = await call<{ nodes: { targetId: string; detail: { requesterId: string } }[] }>(
      server,
      '{ auditLog(filter: {action: "salesforce.write"}) { nodes { targetId detail } } }',
    );
    assert.deepEqual(
      entries.map(({ targetId, detail }) => [targetId, detail.requesterId]),
      [[runId, member.id]],
    );
  });

  await t.test('calls no model for those tools', () => assert.equal(modelCalls, 0));

  await t.test('asks the agent, and goes on with the conversation', async () => {
    const first = await use(client, 'agent_ask', { message: 'Hello.' });
    assert.match(first.text, /That was question 1\./);
    assert.equal(first.structured.status, 'COMPLETED');
    const { conversationId } = first.structured;
    const { structured } = await use(client, 'agent_ask', { message: 'Hello again.', conversationId });
    assert.deepEqual([structured.reply, structured.conversationId], ['That was question 2.', conversationId]);
  });

  await t.test("without mcpTools, gets Salesforce's tools only for an editor", async () => {
    const closed = await deployAgent(server, org.url, false);
    assert.ok((await toolsOf(await connect(closed, server.key))).includes('salesforce_query'));
    const runner = await connect(closed, member.key);
    assert.deepEqual(await toolsOf(runner), ['agent_ask', 'run_wait']);
    // The protocol lets a server answer a tool that it does not offer with either kind of error.
    const { text, isError } = await use(runner, 'salesforce_query', { soql: 'SELECT Name FROM Account' }).catch(
      (error: Error) => ({ text: error.message, isError: true }),
    );
    assert.ok(isError && !text.includes('Larkspur'), text);
  });

  await t.test('gets 401 with a wrong key', () => assert.rejects(connect(agentId, 'wrong'), { code: 401 }));
});
