// Sends what the Salesforce package sends to the real server.
//
// Apex cannot run here, so its bodies are fixtures: the first tests hold them to the Apex source, and in an org the
// Apex tests hold them to the bodies that are built. The chat's own session code does run, over a real socket.

import assert from 'node:assert/strict';
import { generateKeyPairSync, sign } from 'node:crypto';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { test, type TestContext } from 'node:test';
import { build } from 'esbuild';
import { buildSchema, parse, validate } from 'graphql';
import WebSocket from 'ws';
import { call, createAgent, eventually, ROOT, type Server, startPracticeOrg, startServer } from './support';

type Values = Record<string, unknown>;
type Grant = { token: string; tokenExpiresAt: string };
type Started = Grant & { conversation: { id: string; agent: { chatWindow: { title: string } } } };
type Approval = { id: string; viewerCanDecide: boolean; changes: { before: Values; after: Values }[] };
type Outcome = { status: string; runId: string; recordId?: string; outputs: Values[] };
type ChatFile = { id: string; kind: string; draftText: string | null };
type Run = { id: string; status: string; endedAt: string | null; rating: string | null };

interface Session {
  transcript: {
    messages: Map<string, { text: string }>;
    files: Map<string, ChatFile>;
    runs: Map<string, Run>;
    partial: Map<string, string>;
  };
  activeRuns: Run[];
  secrets: { name: string }[];
  trouble: unknown;
  open(): Promise<void>;
  close(): void;
  send(text: string, files?: File[]): Promise<void>;
  cancel(): Promise<void>;
  loadEarlier(): Promise<void>;
  rate(runId: string, rating: string | null): Promise<void>;
  saveDraft(id: string, text: string): Promise<void>;
  provideSecret(name: string, value: string): Promise<void>;
  download(file: ChatFile): Promise<Blob>;
}

const PACKAGE = join(ROOT, 'salesforce/package');
const MAIN = 'force-app/main/default';
const read = (path: string) => readFileSync(join(PACKAGE, path), 'utf8');
const apex = (name: string) => read(`${MAIN}/classes/${name}.cls`);
const captures = (text: string, pattern: RegExp) => [...text.matchAll(pattern)].map(([, first]) => first);

const FIXTURES: Record<string, Values> = JSON.parse(read('force-app/test/staticresources/AmbitFixtures.json'));
const KEYS = generateKeyPairSync('rsa', { modulusLength: 2048 });
const OUTPUTS = { text: 'Drops at night.', number: 3, yes_no: true, choice: 'High' };
const APEX_TYPES: Record<string, string> = {
  String: 'string',
  Integer: 'number',
  Decimal: 'number',
  Boolean: 'boolean',
};
const PIXEL = Buffer.from(
  'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==',
  'base64',
);

const bundled = await build({
  stdin: {
    contents: "export * from './ambitSession'; export * as operations from './operations';",
    resolveDir: join(PACKAGE, MAIN, 'lwc/ambitSession'),
  },
  bundle: true,
  format: 'esm',
  write: false,
});
const browser: { Session: new (options: Values) => Session; operations: Record<string, string> } = await import(
  `data:text/javascript;base64,${Buffer.from(bundled.outputFiles[0].text).toString('base64')}`
);

/** The members of AmbitInvocations' inner classes, as `Class.member`, with their types. */
const MEMBERS = new Map(
  [...apex('AmbitInvocations').matchAll(/^ {4}public class (\w+) \{([^}]*)\}/gm)].flatMap(([, owner, body]) =>
    [...body.matchAll(/public (\S+) (\w+);/g)].map(([, type, name]) => [`${owner}.${name}`, type] as const),
  ),
);

/** Fails unless an Apex type could hold the value. Gives the members that the value uses. */
function fit(value: unknown, type: string): string[] {
  const item = /^List<(\w+)>$/.exec(type)?.[1];
  if (item) return (value as unknown[]).flatMap((each) => fit(each, item));
  assert.equal(typeof value, APEX_TYPES[type] ?? 'object', `${JSON.stringify(value)} is no ${type}`);
  if (type in APEX_TYPES) return [];
  return Object.entries(value as Values).flatMap(([name, member]) => {
    const declared = MEMBERS.get(`${type}.${name}`);
    assert.ok(declared, `${type} has no ${name}`);
    return [`${type}.${name}`, ...fit(member, declared)];
  });
}

test('the fixtures hold every operation of the Apex, word for word', () => {
  const methods = [
    ...apex('AmbitApi').matchAll(/static Object (\w+)\(.*?graphql\((.*?)new Map<String, Object>\{(.*?)\}/gs),
  ];
  assert.deepEqual(['invocations', ...methods.map(([, name]) => name)], Object.keys(FIXTURES));
  for (const [, name, query, variables] of methods) {
    assert.equal(FIXTURES[name].query, captures(query, /'([^']*)'/g).join(''));
    assert.deepEqual(Object.keys(FIXTURES[name].variables as Values), captures(variables, /'(\w+)' =>/g));
  }
  const classes = readdirSync(join(PACKAGE, MAIN, 'classes')).filter((name) => name.endsWith('.cls'));
  const callers = classes.filter((name) =>
    /AmbitClient\.(graphql|post)\(|new Http\(/.test(read(`${MAIN}/classes/${name}`)),
  );
  assert.deepEqual(callers.sort(), ['AmbitApi.cls', 'AmbitClient.cls', 'AmbitInvocations.cls']);
});

test('the batch fixture has every member that the Apex serializes, and the outputs that it names', () => {
  const declared = [...MEMBERS.keys()].filter((name) => /^(Batch|Invocation|OutputSpec)\./.test(name));
  assert.deepEqual(new Set(fit(FIXTURES.invocations, 'Batch')), new Set(declared));
  const [{ outputs }] = FIXTURES.invocations.requests as { outputs: Values[] }[];
  assert.deepEqual(
    captures(apex('AmbitAskAgent'), /addOutput\(invocation, ('\w+', '\w+')/g),
    outputs.map(({ name, type }) => `'${name}', '${type}'`),
  );
});

test("the browser's operations fit the schema", () => {
  const schema = buildSchema(readFileSync(join(ROOT, 'graphql/schema.graphql'), 'utf8'));
  for (const query of Object.values(browser.operations))
    assert.deepEqual(validate(schema, parse(query)).map(String), []);
});

test('the example Flows name only elements, fields and variables that exist', () => {
  const fields = [`${MAIN}/objects/Ambit_Result__e/fields`, 'examples/main/default/objects/Case/fields']
    .flatMap((folder) => readdirSync(join(PACKAGE, folder)))
    .map((name) => name.split('.')[0]);
  for (const file of readdirSync(join(PACKAGE, 'examples/main/default/flows'))) {
    const flow = read(`examples/main/default/flows/${file}`);
    const elements = captures(flow, /^ {8}<name>(\w+)</gm);
    const variables = captures(
      apex(captures(flow, /<actionName>(\w+)/g)[0]),
      /@InvocableVariable.*\n\s*public \w+ (\w+);/g,
    );
    const missing = [
      ...captures(flow, /<(?:target|element|leftValue)Reference>(\w+)/g).filter((name) => !elements.includes(name)),
      ...captures(flow, /(\w+__c)\b/g).filter((name) => !fields.includes(name)),
      ...captures(flow, /(?:<inputParameters>\s*<name>|(?:Ask_Agent|Read_Outputs)\.)(\w+)/g).filter(
        (name) => !variables.includes(name),
      ),
    ];
    assert.deepEqual(missing, [], file);
  }
});

interface ModelRequest {
  messages: { role: string; content: unknown }[];
  tools?: { function: { name: string } }[];
}

/** `Call TOOL ARGUMENTS` makes it call a tool, and `Stall` makes it stop in the middle of a reply. */
async function startModel(t: TestContext): Promise<string> {
  const server = createServer(async (request, response) => {
    const body = (await json(request)) as ModelRequest;
    const { role, content } = body.messages[body.messages.length - 1];
    const said = role === 'user' ? String(content) : '';
    const send = (chunk: Values) => response.write(`data: ${JSON.stringify(chunk)}\n\n`);
    const delta = (fields: Values, reason?: string) =>
      send({ choices: [{ index: 0, delta: fields, finish_reason: reason }] });
    response.writeHead(200, { 'content-type': 'text/event-stream' });
    if (said.includes('Stall')) return void delta({ content: 'Let me think about that.\n\n'.repeat(20) });

    const asked = /Call (\w+) (\{.*\})/.exec(said);
    const answers = role === 'tool' ? undefined : body.tools?.find((tool) => JSON.stringify(tool).includes('yes_no'));
    const tool = asked
      ? { name: asked[1], arguments: asked[2] }
      : answers && { name: answers.function.name, arguments: JSON.stringify(OUTPUTS) };
    if (tool)
      delta({ tool_calls: [{ index: 0, id: `call_${body.messages.length}`, type: 'function', function: tool }] });
    else delta({ content: JSON.stringify(body.messages).includes('yes_no') ? JSON.stringify(OUTPUTS) : 'Done.' });
    delta({}, tool ? 'tool_calls' : 'stop');
    send({ choices: [], usage: { prompt_tokens: 100, completion_tokens: 10, total_tokens: 110 } });
    response.end('data: [DONE]\n\n');
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.after(() => server.close().closeAllConnections());
  return `[models.scripted]
    provider = "openai-compatible"
    url = "http://127.0.0.1:${(server.address() as AddressInfo).port}/v1"
    name = "scripted"
    input_price = 1.0
    output_price = 5.0`;
}

/** The claims of the package's External Credential, with its formulas filled in. */
function claimsFor(formulas: Record<string, string>): Record<string, string> {
  const claims = read(`${MAIN}/externalCredentials/Ambit.externalCredential-meta.xml`).matchAll(
    /<parameterName>(\w+)<\/parameterName>\s*<parameterType>JwtBodyClaim<\/parameterType>\s*<parameterValue>([^<]*)/g,
  );
  return Object.fromEntries(
    [...claims].map(([, name, value]) => [
      name,
      value.startsWith('{!') ? formulas[value.slice(2, -1)] : value.replaceAll('&quot;', ''),
    ]),
  );
}

function jwt(claims: Values): string {
  const parts = [
    { alg: 'RS256', typ: 'JWT' },
    { ...claims, exp: Math.floor(Date.now() / 1000) + 600 },
  ];
  const signed = parts.map((part) => Buffer.from(JSON.stringify(part)).toString('base64url')).join('.');
  return `${signed}.${sign('sha256', Buffer.from(signed), KEYS.privateKey).toString('base64url')}`;
}

/** Sets up as docs/flow.md says. Gives the server as a rep and as an admin reach it through the Named Credential. */
async function prepare(t: TestContext) {
  const org = await startPracticeOrg();
  t.after(org.stop);
  const owner = await startServer(`[outbound]\nallow = ["${org.address}"]\n${await startModel(t)}`);
  t.after(owner.stop);

  const connect = async (input: Values) => {
    const ceiling = [{ scope: ['Case'], permissions: ['READ', 'UPDATE'] }];
    const { account } = await call<{ account: { id: string; salesforceOrgId: string } }>(
      owner,
      `mutation ($input: SalesforceConnectionInput!) {
        salesforceConnectionCreate(input: $input) { account { id salesforceOrgId } userErrors { message } }
      }`,
      { input: { loginUrl: org.url, clientId: 'practice', clientSecret: 'practice-secret', ceiling, ...input } },
    );
    return account;
  };
  const shared = await connect({ label: 'Shared', flow: 'CLIENT_CREDENTIALS', actions: ['event/Ambit_Result__e'] });
  const personal = await connect({ label: 'Personal', flow: 'WEB_SERVER', perPerson: true });

  const { agentId, versionId } = await createAgent(owner, 'Help desk');
  await call(
    owner,
    `mutation ($agentId: ID!, $versionId: ID!, $accountId: ID!, $patch: VersionPatch!) {
      agentUpdate(id: $agentId, patch: {memory: SHARED}) { userErrors { message } }
      integrationAdd(agentId: $agentId, accountId: $accountId) { userErrors { message } }
      versionUpdate(id: $versionId, patch: $patch) { userErrors { message } }
      versionDeploy(id: $versionId) { userErrors { message } }
    }`,
    {
      agentId,
      versionId,
      accountId: shared.id,
      patch: {
        tools: ['SALESFORCE_DATA'],
        grants: [{ scope: ['Case'], permissions: ['READ', 'UPDATE'], rowFilter: 'Id = :sfdc_record_id' }],
        actions: [{ name: 'open_tab', description: 'Opens a tab.', properties: [{ name: 'tab' }] }],
        requesterMayConfirm: true,
        allowAttachments: true,
      },
    },
  );

  const credentials = new URLSearchParams({
    grant_type: 'client_credentials',
    client_id: 'practice',
    client_secret: 'practice-secret',
  });
  const login = await (await fetch(`${org.url}/services/oauth2/token`, { method: 'POST', body: credentials })).json();
  const query = async (soql: string): Promise<Record<string, string>[]> => {
    const headers = { authorization: `Bearer ${login.access_token}` };
    return (
      await (await fetch(`${org.url}/services/data/v62.0/query?q=${encodeURIComponent(soql)}`, { headers })).json()
    ).records;
  };
  const [{ Id: recordId }] = await query("SELECT Id FROM Case WHERE CaseNumber = '00001001'");
  const [, rep, admin] = (await query('SELECT Id, Username FROM User')).map(({ Id, Username }) =>
    claimsFor({
      '$User.Id': Id.slice(0, 15),
      '$User.Username': Username,
      '$Organization.Id': shared.salesforceOrgId.slice(0, 15),
    }),
  );

  const certificate = KEYS.publicKey.export({ type: 'spki', format: 'pem' });
  const { issuer } = await call<{ issuer: { id: string } }>(
    owner,
    `mutation ($iss: String!, $aud: String!, $settings: IssuerPatch) {
      issuerCreate(issuer: $iss, audience: $aud, settings: $settings) { issuer { id } userErrors { message } }
    }`,
    {
      iss: rep.iss,
      aud: rep.aud,
      settings: { certificate, salesforceOrgId: shared.salesforceOrgId, host: true, createMembers: true },
    },
  );
  await call(owner, 'mutation ($input: UserCreateInput!) { userCreate(input: $input) { userErrors { message } } }', {
    input: { name: 'Admin', role: 'ADMIN', login: { issuerId: issuer.id, subject: admin.sub } },
  });

  const ids: Values = { AGENT_ID: agentId, VERSION_ID: versionId, RECORD_ID: recordId, ACCOUNT_ID: personal.id };
  return { rep: { ...owner, key: jwt(rep) }, admin: { ...owner, key: jwt(admin) }, ids, query, username: rep.preferred_username };
}

test('the server takes what the package sends', { timeout: 180_000 }, async (t) => {
  const { rep, admin, ids, query, username } = await prepare(t);
  const unsent = new Set([...Object.keys(FIXTURES), ...Object.values(browser.operations)]);

  const fixture = (name: string, more: Values = {}) => {
    unsent.delete(name);
    return JSON.parse(
      JSON.stringify(FIXTURES[name]).replace(/\b[A-Z]+_ID\b/g, (id) => String({ ...ids, ...more }[id])),
    );
  };
  const send = <T>(caller: Server, name: string, more?: Values) => {
    const { query, variables } = fixture(name, more);
    return call<T>(caller, query, variables);
  };

  const noteSent = (body: unknown) => {
    const text = body instanceof FormData ? body.get('operations') : body;
    if (typeof text !== 'string') return;
    const frame = JSON.parse(text);
    unsent.delete(frame.query ?? frame.payload?.query);
  };
  const realFetch = fetch;
  t.mock.method(globalThis, 'fetch', (url: string, request?: RequestInit) => {
    noteSent(request?.body);
    return realFetch(url, request);
  });
  const sockets: WebSocket[] = [];
  class NotedSocket extends WebSocket {
    override send(frame: string) {
      if (!sockets.includes(this)) sockets.push(this);
      noteSent(frame);
      super.send(frame);
    }
  }

  /** Opens a chat as the component does. */
  async function openChat(t: TestContext, { streams = true, token = '' } = {}) {
    Object.assign(globalThis, { WebSocket: streams ? NotedSocket : undefined });
    const started = await send<Started>(rep, 'conversationStart');
    assert.ok(started.conversation.agent.chatWindow.title);
    const seen = { actions: [] as unknown[], writes: 0 };
    const session = new browser.Session({
      url: rep.url,
      conversationId: started.conversation.id,
      grant: { ...started, token: token || started.token },
      renew: async () => {
        const renewed = await send<Grant & Values>(rep, 'conversationTokenRenew', {
          CONVERSATION_ID: started.conversation.id,
        });
        assert.deepEqual(renewed.conversation, { hostContext: { sfdc_record_id: ids.RECORD_ID } });
        return renewed;
      },
      onChange: () => undefined,
      onAction: (action: unknown) => seen.actions.push(action),
      onWrite: () => seen.writes++,
    });
    t.after(() => session.close());
    await session.open();
    const until = (what: string, holds: () => unknown) =>
      eventually(what, () => {
        assert.ifError(session.trouble);
        return holds() ? true : undefined;
      });
    const ask = async (text: string, files?: File[]) => {
      await session.send(text, files);
      await until('the run to end', () => session.activeRuns.length === 0);
    };
    return { session, seen, until, ask };
  }

  await t.test('Ask Agent gets typed answers that the Apex can read, and the same run for the same key', async () => {
    const { conversation } = await call<Started>(
      rep,
      'mutation ($id: ID!) { conversationStart(input: {agentId: $id}) { conversation { id } } }',
      { id: ids.AGENT_ID },
    );
    const invoke = async (): Promise<Outcome[]> => {
      const response = await fetch(rep.url + captures(apex('AmbitInvocations'), /AmbitClient\.post\('([^']+)'/g)[0], {
        method: 'POST',
        headers: { authorization: `Bearer ${rep.key}`, 'content-type': 'application/json' },
        body: JSON.stringify(fixture('invocations', { CONVERSATION_ID: conversation.id })),
      });
      assert.equal(response.status, 200);
      const reply = await response.json();
      fit(reply, 'Reply');
      return reply.results;
    };
    const results = await invoke();
    assert.deepEqual(
      results.map(({ status }) => status),
      ['COMPLETED', 'COMPLETED'],
      JSON.stringify(results),
    );
    const values = results[0].outputs.map((output) => [
      output.name,
      output.numberValue ?? output.booleanValue ?? output.textValue,
    ]);
    assert.deepEqual(Object.fromEntries(values), OUTPUTS);
    assert.equal(results[0].recordId, ids.RECORD_ID);
    assert.equal((await invoke())[0].runId, results[0].runId);
  });

  for (const streams of [true, false]) {
    await t.test(`the chat gets a reply and an action ${streams ? 'over a socket' : 'by polling'}`, async (t) => {
      const { session, seen, until, ask } = await openChat(t, { streams });
      await ask('Call action_open_tab {"tab": "Details"}');
      await until('the action', () => seen.actions.length);
      await session.loadEarlier();
      assert.deepEqual(seen, { actions: [{ action: 'open_tab', arguments: { tab: 'Details' } }], writes: 0 });
      assert.ok([...session.transcript.messages.values()].some(({ text }) => text === 'Done.'));
    });
  }

  await t.test('the chat replaces a refused token, resumes after a drop, and cancels', async (t) => {
    const { session, until } = await openChat(t, { token: 'expired' });
    await session.send('Stall');
    await until('some text', () => session.transcript.partial.size);
    const count = sockets.length;
    sockets[count - 1].terminate();
    await until('another socket', () => sockets.length > count);
    const [text] = session.transcript.partial.values();
    assert.ok('Let me think about that.\n\n'.repeat(20).startsWith(text));
    await session.cancel();
    await until('the run to end', () => session.activeRuns.length === 0);
    assert.equal([...session.transcript.runs.values()][0].status, 'CANCELLED');
  });

  await t.test('the rep confirms a change that the admin also sees, and the page hears of the write', async (t) => {
    const { session, seen, until } = await openChat(t);
    await session.send(
      `Call salesforce_update ${JSON.stringify({ object: 'Case', records: [{ Id: ids.RECORD_ID, Priority: 'Low' }] })}`,
    );
    await until('the approval', () => session.activeRuns[0]?.status === 'WAITING');
    const own = await send<{ pendingApprovals: Approval[] }>(rep, 'runApprovals', { RUN_ID: session.activeRuns[0].id });
    const [{ id, viewerCanDecide, changes }] = own.pendingApprovals;
    assert.deepEqual([viewerCanDecide, changes[0].before.Priority, changes[0].after.Priority], [true, 'High', 'Low']);
    assert.deepEqual((await send<{ nodes: Approval[] }>(admin, 'pendingApprovals')).nodes[0].changes, changes);

    await send(rep, 'approvalDecide', { APPROVAL_ID: id });
    await until('the write', () => seen.writes);
    assert.equal((await query(`SELECT Priority FROM Case WHERE Id = '${ids.RECORD_ID}'`))[0].Priority, 'Low');
  });

  await t.test('the chat attaches an image, reads it back, and rates the reply', async (t) => {
    const { session, until, ask } = await openChat(t);
    await ask('What is this?', [new File([PIXEL], 'pixel.png', { type: 'image/png' })]);
    await until('the file', () => session.transcript.files.size);
    const [file] = session.transcript.files.values();
    assert.deepEqual(Buffer.from(await (await session.download(file)).arrayBuffer()), PIXEL);

    const [runId] = session.transcript.runs.keys();
    for (const rating of ['UP', null]) {
      await session.rate(runId, rating);
      assert.equal(session.transcript.runs.get(runId)?.rating, rating);
    }

    // Neither was offered here, so each is refused by its own rule and not for its form or its token.
    await assert.rejects(session.saveDraft(file.id, 'Dear'), /draft/i);
    await assert.rejects(session.provideSecret('API_KEY', 'not-asked-for'), /secret|ask/i);
  });

  await t.test("the admin's component lists grants and spend, and asks the gate", async () => {
    type Agent = { spentThisMonthUsd: string; deployedVersion: { grants: Values[] } };
    const [agent] = (await send<{ nodes: Agent[] }>(admin, 'agents')).nodes;
    assert.ok(Number(agent.spentThisMonthUsd) > 0);
    assert.deepEqual(agent.deployedVersion.grants[0].scope, ['Case']);
    assert.match((await send<{ soql: string }>(admin, 'soqlCheck')).soql, new RegExp(`Id = '${ids.RECORD_ID}'`));
  });

  await t.test('My Access signs the rep in and out', async () => {
    const status = async () => (await send<Values[]>(rep, 'myAccess'))[0].status;
    const { authorizeUrl } = await send<{ authorizeUrl: string }>(rep, 'salesforceSignIn');
    await fetch(`${authorizeUrl}&login_hint=${encodeURIComponent(username)}`);
    assert.equal(await status(), 'CONNECTED');
    await send(rep, 'salesforceSignOut');
    assert.equal(await status(), 'PENDING');
  });

  await t.test('no fixture or operation was left out', () => assert.deepEqual([...unsent], []));
});
