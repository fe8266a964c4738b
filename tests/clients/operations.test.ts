// What an operator does: backups, keys, the move to PostgreSQL, telemetry, limits and the doctor.

import assert from 'node:assert/strict';
import { execFile, execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { existsSync } from 'node:fs';
import { cp, mkdtemp, readdir, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { test, type TestContext } from 'node:test';
import { startMember, startPostgres } from './cluster/machines';
import {
  BINARY,
  call,
  createAgent,
  eventually,
  listen,
  type Script,
  type Server,
  startModel,
  startPracticeOrg,
  uploadFile,
} from './support';

type Variables = Record<string, string>;

const SECRET = 'parcel-secret-5d1c';
const HANDBOOK = '# Warranty\n\nA gateway has a warranty of three years.\n';
/** PostgreSQL's text cannot hold the first of these. */
const AWKWARD = 'nul \0, é, 🙂';
const COUNT_ROWS = `import json, sqlite3, sys
db = sqlite3.connect(sys.argv[1])
names = [name for name, in db.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'")]
print(json.dumps({name: db.execute(f'SELECT count(*) FROM "{name}"').fetchone()[0] for name in names}))`;

const newKey = () => randomBytes(32).toString('base64');

function ambit(variables: Variables, ...args: string[]) {
  const options = { env: { PATH: process.env.PATH, AMBIT_LISTEN: '127.0.0.1:0', ...variables }, timeout: 20_000 };
  return new Promise<{ code: unknown; output: string }>((resolve) =>
    execFile(BINARY, args, options, (error, out, err) => resolve({ code: error ? error.code : 0, output: out + err })),
  );
}

async function succeeds(variables: Variables, ...args: string[]) {
  const { code, output } = await ambit(variables, ...args);
  assert.equal(code, 0, output);
  return output;
}

async function fails(why: RegExp, variables: Variables, ...args: string[]) {
  const { code, output } = await ambit(variables, ...args);
  assert.equal(code, 1, output);
  assert.match(output, why);
  return output;
}

/** It tracks a parcel when it is asked to, and otherwise repeats what was said. */
const echo: Script = ({ said, results, tools }) => {
  const tool = tools.find((name) => name.includes('parcel'));
  if (tool && said.includes('Track') && results.length === 0) return [{ tool, arguments: { code: 'argument-77aa' } }];
  return ['You said: ', said, ...results];
};

/** A model, a service that wants the secret, and a folder for installations. */
async function prepare(t: TestContext, script = echo, allowed: string[] = []) {
  const stops: (() => unknown)[] = [];
  const kept = <T extends { stop: () => unknown }>(part: T) => (stops.unshift(part.stop), part);
  const root = await mkdtemp(join(tmpdir(), 'ambit-operations-'));
  t.after(async () => {
    for (const stop of stops) await stop();
    await rm(root, { recursive: true });
  });
  const model = kept(await startModel(script));
  const parcels = kept(
    await listen(({ headers }, response) => response.end(headers['x-key'] === SECRET ? 'result-in-transit' : 'no')),
  );
  const settings = (name: string, more: Variables = {}): Variables => ({
    AMBIT_DATA_DIR: join(root, name),
    AMBIT_KNOWLEDGE__EMBEDDINGS: 'off',
    AMBIT_OUTBOUND__ALLOW: JSON.stringify([parcels.address, ...allowed]),
    AMBIT_MODELS__SCRIPTED__PROVIDER: 'openai-compatible',
    AMBIT_MODELS__SCRIPTED__URL: /url = "(.*)"/.exec(model.settings)?.[1] ?? '',
    AMBIT_MODELS__SCRIPTED__NAME: 'scripted',
    AMBIT_MODELS__SCRIPTED__KEY: 'model-key-90be',
    AMBIT_MODELS__SCRIPTED__INPUT_PRICE: '1',
    AMBIT_MODELS__SCRIPTED__OUTPUT_PRICE: '5',
    ...more,
  });
  async function serve(variables: Variables, key?: string) {
    const member = kept(await startMember('', variables));
    return { ...member, key: key ?? member.firstKey ?? '' };
  }
  /** Deploys an agent with a file, a secret and a tool that sends it. */
  async function furnish(server: Server) {
    const { agentId, versionId: id } = await createAgent(server, 'Courier');
    await uploadFile(server, id, new File([HANDBOOK], 'handbook.md'));
    await mutate(server, `secretSet(versionId: "${id}", name: "PARCEL_KEY", value: "${SECRET}")`);
    const tool = {
      name: 'parcel_track',
      description: 'Tracks a parcel.',
      url: `${parcels.url}/track`,
      parameters: { type: 'object', properties: { code: { type: 'string' } } },
      headers: [{ name: 'x-key', secret: 'PARCEL_KEY' }],
    };
    await call(
      server,
      'mutation ($id: ID!, $patch: VersionPatch!) { versionUpdate(id: $id, patch: $patch) { userErrors { message } } }',
      { id, patch: { profile: 'You are a courier.', autonomy: 'FULL_AUTO', httpTools: [tool] } },
    );
    await mutate(server, `versionDeploy(id: "${id}")`);
    return agentId;
  }
  return { root, kept, model, settings, serve, furnish };
}

const mutate = (server: Server, field: string) => call(server, `mutation { ${field} { userErrors { message } } }`);

function post({ url, key }: Server, path: string, body: object, accept = 'application/json', signal?: AbortSignal) {
  const headers = { authorization: `Bearer ${key}`, 'content-type': 'application/json', accept };
  return fetch(url + path, { method: 'POST', headers, body: JSON.stringify(body), signal });
}

interface Result {
  runId: string;
  conversationId: string;
  status: string;
  reply?: string;
  errorCode?: string;
}

async function invoke(server: Server, agentId: string, messages: string[], waitSeconds = 30) {
  const requests = messages.map((message) => ({ agentId, message }));
  const response = await post(server, '/v1/invocations', { waitSeconds, requests });
  assert.equal(response.status, 200);
  return ((await response.json()) as { results: Result[] }).results;
}

async function ending({ url, key }: Server, runId: string) {
  const response = await fetch(`${url}/v1/runs/${runId}?waitSeconds=30`, { headers: { authorization: `Bearer ${key}` } });
  return (await response.json()) as Result;
}

/** Everything that must survive, as callers see it. */
async function contents(server: Server, agentId: string, conversationIds: string[]) {
  const agents = await call<{ nodes: { deployedVersion: { id: string; knowledgeFiles: { downloadPath: string }[] } }[] }>(
    server,
    `{ agents { nodes { id name deployedVersion {
      id revision profile httpTools { name url } secrets { name } knowledgeFiles { name status downloadPath }
    } } } }`,
  );
  const { id, knowledgeFiles } = agents.nodes.flatMap(({ deployedVersion }) => deployedVersion ?? [])[0];
  const headers = { authorization: `Bearer ${server.key}` };
  assert.equal(await (await fetch(server.url + knowledgeFiles[0].downloadPath, { headers })).text(), HANDBOOK);
  await eventually('the index', async () =>
    (await call<unknown[]>(server, `{ knowledgeSearch(versionId: "${id}", query: "warranty") { text } }`)).at(0),
  );
  const [{ reply }] = await invoke(server, agentId, ['Track it']);
  assert.match(String(reply), /result-in-transit/, 'the secret must open');
  const messages = '{ messages { nodes { id author text createdAt } } runs { nodes { id status costUsd } } }';
  const conversations = conversationIds.map((id) => call(server, `{ conversation(id: "${id}") ${messages} }`));
  return { agents, conversations: await Promise.all(conversations) };
}

test('backups and keys', async (t) => {
  const { root, settings, serve, furnish } = await prepare(t);
  const live = await serve(settings('live'));
  const agentId = await furnish(live);
  const backup = join(root, 'backup');

  await t.test('a backup taken under load restores to the same agents, files, secrets and conversations', async () => {
    const accepted: (Result & { said: string })[] = [];
    let [isLoaded, sent] = [true, 0];
    const load = Array.from({ length: 4 }, async () => {
      while (isLoaded) {
        const said = `Message ${sent++}`;
        const [result] = await invoke(live, agentId, [said], 0);
        accepted.push({ ...result, said });
        await ending(live, result.runId);
      }
    });
    await eventually('some turns', () => accepted.at(20));
    const before = [...accepted];
    await succeeds(settings('live'), 'backup', backup).finally(() => (isLoaded = false));
    await Promise.all(load);
    assert.ok(accepted.length > before.length, 'turns went on meanwhile');

    await succeeds(settings('restored'), 'restore', backup);
    const restored = await serve(settings('restored'), live.key);
    assert.equal(restored.firstKey, undefined);
    // Runs that the backup caught half done are finished.
    for (const { runId, said } of before) assert.equal((await ending(restored, runId)).reply, `You said: ${said}`);
    const ids = before.slice(0, 12).map(({ conversationId }) => conversationId);
    assert.deepEqual(await contents(restored, agentId, ids), await contents(live, agentId, ids));
    await restored.stop();
  });

  await t.test("a backup's main file is whole without its log", async () => {
    const bare = join(root, 'logless');
    await succeeds(settings('live'), 'backup', bare);
    for (const log of ['ambit.db-wal', 'ambit.db-shm']) await rm(join(bare, log), { force: true });
    await succeeds(settings('from-bare'), 'restore', bare);
    const restored = await serve(settings('from-bare'), live.key);
    await contents(restored, agentId, []);
    await restored.stop();
  });

  await t.test('a mistyped folder is not taken for the installation', async () => {
    assert.match(await succeeds(settings('mistyped'), 'doctor'), /It is new/);
    await fails(/holds no organization/, settings('mistyped'), 'key', 'rotate');
    await fails(/holds no organization/, settings('mistyped'), 'backup', join(root, 'nothing'));
  });

  await t.test("a server on another database erases none of this one's files", async () => {
    const files = join(root, 'astray', 'files');
    await cp(join(backup, 'files'), files, { recursive: true });
    const before = await readdir(files);
    await writeFile(join(files, 'unfinished-upload'), '');
    const astray = await serve(settings('astray'));
    await eventually('the sweep', () => !existsSync(join(files, 'unfinished-upload')) || undefined);
    await astray.stop();
    assert.deepEqual([await readdir(files), before.length], [before, 1]);
  });

  await t.test('neither command writes over anything', async () => {
    await fails(/is not empty/, settings('live'), 'backup', backup);
    await fails(/already holds an organization/, settings('restored'), 'restore', backup);
    await fails(/another server/, settings('live'), 'restore', backup);
    await fails(/holds no backup/, settings('other'), 'restore', join(root, 'nothing'));
  });

  await t.test('a backup without its key needs that key', async () => {
    const bare = join(root, 'bare');
    await succeeds(settings('live'), 'backup', bare, '--without-key');
    assert.ok(!existsSync(join(bare, 'master.key')));
    await fails(/does not hold its master key/, settings('keyless'), 'restore', bare);
    await fails(/not the master key/, settings('keyless', { AMBIT_MASTER_KEY: newKey() }), 'restore', bare);
    const AMBIT_MASTER_KEY = await readFile(join(root, 'live/master.key'), 'utf8');
    await succeeds(settings('keyless', { AMBIT_MASTER_KEY }), 'restore', bare);
  });

  await t.test('a backup never claims a key that does not open it', async () => {
    // The server has its key from a variable, which the shell that runs the backup lacks.
    const { code, output } = await ambit(settings('keyless'), 'backup', join(root, 'third'));
    assert.doesNotMatch(output, /It holds the master key/, `it exited with ${code}`);
  });

  await t.test('a wrong master key is a clear error at start', async () => {
    const AMBIT_MASTER_KEY = newKey();
    const output = await fails(/not the master key/, settings('restored', { AMBIT_MASTER_KEY }), 'serve');
    assert.ok(!output.includes(AMBIT_MASTER_KEY));
  });

  await t.test('after a rotation the old key opens nothing, and the new one opens the secrets', async () => {
    await fails(/another server/, settings('live'), 'key', 'rotate');
    const keyFile = () => readFile(join(root, 'restored/master.key'), 'utf8');
    const first = await keyFile();
    await succeeds(settings('restored'), 'key', 'rotate');
    const second = await keyFile();
    const printed = await succeeds(settings('restored', { AMBIT_MASTER_KEY: second }), 'key', 'rotate');
    for (const AMBIT_MASTER_KEY of [first, second]) {
      await fails(/not the master key/, settings('restored', { AMBIT_MASTER_KEY }), 'serve');
    }
    const AMBIT_MASTER_KEY = printed.trim().split('\n').at(-1) ?? '';
    await contents(await serve(settings('restored', { AMBIT_MASTER_KEY }), live.key), agentId, []);
  });
});

test('the move to PostgreSQL', async (t) => {
  const { root, kept, settings, serve, furnish } = await prepare(t);
  const postgres = kept(await startPostgres());
  const url = postgres.variables.AMBIT_DATABASE_URL;
  const sql = (text: string) => execFileSync(postgres.psql, ['-AtXc', text, url], { encoding: 'utf8' });
  const database = (name: string) => (sql(`CREATE DATABASE ${name}`), url.replace(/postgres$/, name));

  const old = await serve(settings('data'));
  const agentId = await furnish(old);
  // More rows than are copied at once.
  const turns = await invoke(old, agentId, [AWKWARD, ...Array.from({ length: 180 }, (_, index) => `Hello ${index}`)]);
  const { versionId } = await createAgent(old, 'Awkward');
  await uploadFile(old, versionId, new File([`${HANDBOOK.repeat(200)}${AWKWARD}`], 'awkward.md'));
  await post(old, '/graphql', {
    query: `mutation ($text: String!) {
      noteCreate(agentId: "${agentId}", text: $text) { __typename }
      replyRate(runId: "${turns[1].runId}", rating: UP, comment: $text) { __typename }
      knowledgeNoteAdd(versionId: "${versionId}", title: $text, text: $text) { __typename }
    }`,
    variables: { text: AWKWARD },
  });
  const ids = turns.slice(0, 5).flatMap(({ conversationId }) => conversationId ?? []);
  const expected = await contents(old, agentId, ids);
  await fails(/another server/, settings('data', postgres.variables), 'data', 'copy');
  await old.stop();

  await t.test('a server that is started before the copy leaves the files alone', async () => {
    await cp(join(root, 'data'), join(root, 'early'), { recursive: true });
    const early = await serve(settings('early', { AMBIT_DATABASE_URL: database('early') })).catch(() => undefined);
    if (early) {
      const { versionId } = await createAgent(early, 'Early');
      await uploadFile(early, versionId, new File(['Some text.'], 'some.txt'));
      await early.stop();
    }
    const back = await serve(settings('early'), old.key);
    await contents(back, agentId, []).finally(back.stop);
  });

  await t.test('`data copy` moves every row of every table', async () => {
    const file = join(root, 'data/ambit.db');
    const counts = JSON.parse(execFileSync('python3', ['-c', COUNT_ROWS, file], { encoding: 'utf8' })) as object;
    assert.ok(Object.values(counts).some((count) => count > 500));
    await succeeds(settings('data', postgres.variables), 'data', 'copy');
    const pairs = Object.keys(counts).map((name) => `'${name}', (SELECT count(*) FROM "${name}")`);
    assert.deepEqual(JSON.parse(sql(`SELECT ${pairs.map((pair) => `jsonb_build_object(${pair})`).join(' || ')}`)), counts);
    await fails(/already holds an organization/, settings('data', postgres.variables), 'data', 'copy');
  });

  const moved = await serve(settings('data', postgres.variables), old.key);
  await t.test('callers see the same', async () => assert.deepEqual(await contents(moved, agentId, ids), expected));

  await t.test('a backup of PostgreSQL restores to SQLite', async () => {
    await succeeds(settings('data', postgres.variables), 'backup', join(root, 'backup'));
    await succeeds(settings('back'), 'restore', join(root, 'backup'));
    assert.deepEqual(await contents(await serve(settings('back'), old.key), agentId, ids), expected);
  });

  await t.test('without its database a server is alive and not ready', async () => {
    const status = async (path: string) => (await fetch(moved.url + path)).status;
    await postgres.whileDown(async () => assert.deepEqual([await status('/healthz'), await status('/readyz')], [200, 503]));
    await eventually('it to be ready again', moved.isReady);
  });

  await t.test("no error shows the database's password", async () => {
    for (const password of ['hunter2', 'hunter2/#?']) {
      const AMBIT_DATABASE_URL = url.replace('postgres@', `nobody:${password}@`);
      assert.doesNotMatch(await fails(/database_url/i, settings('typo', { AMBIT_DATABASE_URL }), 'serve'), /hunter2/);
    }
  });
});

test('telemetry', async (t) => {
  const { kept, settings, serve, furnish } = await prepare(t);
  let traces = '';
  const collector = kept(
    await listen(async (request, response) => {
      // Protocol buffers hold their strings as they are.
      const body = (await buffer(request)).toString('latin1');
      if (request.url === '/v1/traces') traces += body;
      response.end();
    }),
  );
  const AMBIT_MASTER_KEY = newKey();
  const server = await serve(
    settings('data', {
      AMBIT_MASTER_KEY,
      AMBIT_TELEMETRY__LOG_FORMAT: 'json',
      AMBIT_TELEMETRY__METRICS_TOKEN: 'metrics-token-31f0',
      AMBIT_TELEMETRY__OTLP_URL: collector.url,
    }),
  );
  const started = server.output().length;
  const [turn] = await invoke(server, await furnish(server), ['Track message-c0de']);
  assert.match(String(turn.reply), /result-in-transit/);
  const refused = await post({ ...server, key: 'amb_wrong-key-4e2a' }, '/graphql?query-string-8b1d', {});
  const scrape = (token: string) => fetch(`${server.url}/metrics`, { headers: { authorization: `Bearer ${token}` } });
  const metrics = await (await scrape('metrics-token-31f0')).text();
  assert.equal((await scrape(server.key)).status, 401);
  // Stopping sends the spans that are still held.
  server.signal('SIGTERM');
  await eventually('the spans', () => traces.includes('invoke_agent') || undefined);
  const log = server.output().slice(started);

  await t.test('metrics count requests, runs, calls and spend', () => {
    for (const line of [
      'ambit_http_request_seconds_count{route="/graphql",status="401"} 1',
      'ambit_runs_total{status="completed"} 1',
      'ambit_model_call_seconds_count{model="scripted",outcome="ok"} 2',
      'ambit_tool_calls_total{outcome="ok"} 1',
      'ambit_spend_nanodollars_total 300000',
      'ambit_runs_in_hand 0',
    ]) {
      assert.ok(metrics.split('\n').includes(line), `${line} is not in\n${metrics}`);
    }
  });

  await t.test('the log is JSON, and has the id that the caller was given', async () => {
    const id = refused.headers.get('x-request-id');
    const { errors } = (await refused.json()) as { errors: { extensions: { requestId: string } }[] };
    assert.equal(errors[0].extensions.requestId, id);
    const lines = log.trim().split('\n');
    const line = lines.map((line) => JSON.parse(line) as Record<string, unknown>).find((line) => line.request_id === id);
    assert.deepEqual([line?.method, line?.route, line?.status], ['POST', '/graphql', 401]);
  });

  await t.test('traces follow the GenAI conventions', () => {
    const spans = ['invoke_agent ', 'chat scripted', 'execute_tool '];
    const names = ['operation.name', 'provider.name', 'request.model', 'usage.input_tokens', 'usage.output_tokens'];
    for (const part of [...spans, ...names.map((name) => `gen_ai.${name}`), 'error.type', turn.conversationId, turn.runId]) {
      assert.equal(traces.includes(part), part !== 'error.type', part);
    }
  });

  await t.test('none holds a secret or any text', () => {
    const secrets = [SECRET, server.key, AMBIT_MASTER_KEY, 'model-key', 'metrics-token', 'wrong-key', 'query-string'];
    for (const [name, text] of Object.entries({ metrics, log, traces })) {
      for (const word of [...secrets, 'message-c0de', 'argument-77aa', 'result-in-transit', 'courier', 'warranty']) {
        assert.ok(!text.includes(word), `${word} is in the ${name}`);
      }
    }
  });
});

test('overload', async (t) => {
  let gate = Promise.resolve();
  const shut = () => {
    let open = () => {};
    gate = new Promise((resolve) => (open = resolve));
    return open;
  };
  const { settings, serve } = await prepare(t, async function* ({ said }) {
    await gate;
    yield said;
  });
  const limited = async (name: string, limits: string) => {
    const server = await serve(settings(name, { [`AMBIT_LIMITS__${name}`]: limits }));
    const { agentId, versionId } = await createAgent(server, 'Echo');
    await mutate(server, `versionDeploy(id: "${versionId}")`);
    const { secret } = await call<{ secret: string }>(server, 'mutation { apiKeyCreate(input: {label: "B"}) { secret } }');
    const outsider = JSON.parse(await succeeds(settings(name), 'org', 'create', 'Other')) as { apiKey: string };
    return { server, agentId, colleague: { ...server, key: secret }, outsider: { ...server, key: outsider.apiKey } };
  };
  const start = (server: Server, agentId: string) =>
    post(server, '/graphql', {
      query: `mutation { conversationStart(input: {agentId: "${agentId}", message: "Hello"}) { run { id } } }`,
    });
  async function assertRefused(response: Response, whose: RegExp) {
    assert.equal(response.status, 429);
    assert.match(String(response.headers.get('retry-after')), /^[1-9]\d*$/);
    const { errors } = (await response.json()) as { errors: { message: string; extensions: { code: string } }[] };
    assert.equal(errors[0].extensions.code, 'RATE_LIMITED');
    assert.match(errors[0].message, whose);
  }
  /** Sends many at once, and gives the runs of those that were not refused. */
  async function flood(server: Server, agentId: string, count: number, whose: RegExp) {
    const runIds: string[] = [];
    for (const response of await Promise.all(Array.from({ length: count }, () => start(server, agentId)))) {
      if (response.status !== 200) await assertRefused(response, whose);
      else runIds.push(/run_\w+/.exec(await response.text())?.[0] ?? assert.fail('it has no run'));
    }
    return runIds;
  }
  async function assertAnswered(server: Server, agentId: string, runIds: string[]) {
    const query = `{ agent(id: "${agentId}") { conversations(first: 100) { nodes { runs { nodes { id reply } } } } } }`;
    const runs = await eventually('the replies', async () => {
      const text = await (await post(server, '/graphql', { query })).text();
      return text.includes('RATE_LIMITED') || text.includes('"reply":null') ? undefined : (text.match(/run_\w+/g) ?? []);
    });
    assert.deepEqual([...runs].sort(), runIds.sort());
  }

  await t.test('too many requests', async () => {
    const { server, agentId, colleague, outsider } = await limited('REQUESTS_PER_SECOND', '[5, 1000]');
    const runIds = await flood(colleague, agentId, 40, /This credential/);
    assert.ok(runIds.length >= 5 && runIds.length < 40, `${runIds.length} were accepted`);
    await call(outsider, '{ viewer { kind } }');
    await assertAnswered(server, agentId, runIds);
  });

  await t.test('too many open runs', async (t) => {
    const { server, agentId, colleague } = await limited('OPEN_RUNS', '[3, 5]');
    const open = shut();
    t.after(open);
    const own = await flood(server, agentId, 12, /This credential/);
    const others = await flood(colleague, agentId, 12, /This organization/);
    assert.deepEqual([own.length, others.length], [3, 2]);
    const [{ status, errorCode }] = await invoke(server, agentId, ['Hello'], 0);
    assert.deepEqual([status, errorCode], ['REJECTED', 'RATE_LIMITED']);
    open();
    await assertAnswered(server, agentId, [...own, ...others]);
    assert.equal((await start(server, agentId)).status, 200);
  });

  await t.test('too many subscriptions', async (t) => {
    const { server, agentId, colleague } = await limited('SUBSCRIPTIONS', '[2, 3]');
    const [{ conversationId }] = await invoke(server, agentId, ['Hello']);
    const query = `subscription { conversationEvents(conversationId: "${conversationId}") { cursor } }`;
    const leave = new AbortController();
    const follow = (who: Server, signal = t.signal) => post(who, '/graphql', { query }, 'text/event-stream', signal);
    const firstEvent = async (response: Response) => String(Buffer.from((await response.body?.getReader().read())?.value ?? []));
    for (const who of [server, server, colleague]) assert.match(await firstEvent(await follow(who, leave.signal)), /cursor/);
    await assertRefused(await follow(server), /This credential/);
    await assertRefused(await follow(colleague), /This organization/);
    const headers = { authorization: `Bearer ${server.key}` };
    await assertRefused(await fetch(`${server.url}/v1/threads/${conversationId}/stream`, { headers }), /This credential/);
    leave.abort();
    await eventually('a place', async () => (await firstEvent(await follow(server))).includes('cursor') || undefined);
  });
});

test('the doctor checks settings, database, models and connections', async (t) => {
  const org = await startPracticeOrg();
  t.after(org.stop);
  const { model, settings, serve } = await prepare(t, echo, [org.address]);
  await mutate(
    await serve(settings('data')),
    `salesforceConnectionCreate(input: {label: "Practice", flow: CLIENT_CREDENTIALS, loginUrl: "${org.url}",
      clientId: "practice", clientSecret: "practice-secret", ceiling: []})`,
  );
  const report = await succeeds(settings('data'), 'doctor');
  for (const what of ['settings', 'database', 'master key', 'files', 'model scripted', 'connection practice']) {
    assert.match(report, new RegExp(`^ok +${what}`, 'm'));
  }
  await fails(/AMBIT_LIMITS__RUNS/, settings('data', { AMBIT_LIMITS__RUNS: '0' }), 'doctor');

  model.stop();
  await org.stop();
  const { code, output } = await ambit(settings('data'), 'doctor');
  assert.equal(code, 2);
  assert.match(output, /^FAILS +model scripted.*^FAILS +connection practice/ms);
  assert.doesNotMatch(report + output, /model-key|practice-secret/);
});

test('completions', async () => {
  for (const shell of ['zsh', 'fish']) assert.match(await succeeds({}, 'completions', shell), /without-key/);
  const tryOut = 'COMP_WORDS=(ambit ba); COMP_CWORD=1; _ambit ambit ba ambit; echo "${COMPREPLY[@]}"';
  const input = `${await succeeds({}, 'completions', 'bash')}\n${tryOut}`;
  assert.equal(execFileSync('bash', { input, encoding: 'utf8' }).trim(), 'backup');
});
