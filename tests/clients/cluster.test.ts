// Three servers on one PostgreSQL and one S3 bucket. Under load one is killed, one is paused, and PostgreSQL restarts.

import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { Caller, type Watched } from './cluster/caller';
import { type Member, startMember, startPostgres, startS3 } from './cluster/machines';
import { OUTPUT_TOKENS, replyTo, startModel, startOrgProxy } from './cluster/witnesses';
import { call, createAgent, eventually, type Server, startPracticeOrg, uploadFile } from './support';

const PAUSE_MS = Number(process.env.AMBIT_TEST_PAUSE_SECONDS || 15) * 1000;
const TAKEOVER_MS = 15_000;
const WRITERS = 9;
const SPENDERS = 3;
const LIMIT_USD = 1;
/** The limit then lasts until the faults are under way. */
const CALLS_WITHIN_LIMIT = 40;

type Turn = Watched & { tag: string; runId: string };

async function deploy(server: Server, name: string, patch: object) {
  const agent = await createAgent(server, name);
  await call(
    server,
    'mutation ($id: ID!, $patch: VersionPatch!) { versionUpdate(id: $id, patch: $patch) { userErrors { message } } }',
    { id: agent.versionId, patch: { maxOutputTokens: OUTPUT_TOKENS, ...patch } },
  );
  await call(server, 'mutation ($id: ID!) { versionDeploy(id: $id) { userErrors { message } } }', {
    id: agent.versionId,
  });
  return agent.agentId;
}

/** An agent that creates tasks unattended, on a connection whose refresh token rotates. */
async function deployWriter(server: Server, loginUrl: string) {
  const grants = [{ scope: ['Task'], permissions: ['CREATE'] }];
  const agentId = await deploy(server, 'Writer', { tools: ['SALESFORCE_DATA'], grants, autonomy: 'FULL_AUTO' });
  const client = { clientId: 'practice', clientSecret: 'practice-secret' };
  const { account, authorizeUrl } = await call<{ account: { id: string }; authorizeUrl: string }>(
    server,
    `mutation ($input: SalesforceConnectionInput!) {
      salesforceConnectionCreate(input: $input) { account { id } authorizeUrl userErrors { message } }
    }`,
    { input: { label: 'Practice', flow: 'WEB_SERVER', loginUrl, ...client, ceiling: grants } },
  );
  assert.match(await (await fetch(authorizeUrl)).text(), /is connected/);
  await call(
    server,
    `mutation ($agentId: ID!, $accountId: ID!) {
      integrationAdd(agentId: $agentId, accountId: $accountId) { userErrors { message } }
    }`,
    { agentId, accountId: account.id },
  );
  return agentId;
}

async function deploySpender(server: Server) {
  const id = await deploy(server, 'Spender', {});
  await call(
    server,
    'mutation ($id: ID!, $patch: AgentPatch!) { agentUpdate(id: $id, patch: $patch) { userErrors { message } } }',
    { id, patch: { monthlyLimitUsd: LIMIT_USD } },
  );
  return id;
}

test('three servers', { timeout: 400_000 + PAUSE_MS }, async (t) => {
  const kept = <T extends { stop: () => unknown }>(part: T) => (t.after(part.stop), part);
  const postgres = kept(await startPostgres());
  const s3 = kept(await startS3());
  const org = kept(await startPracticeOrg());
  const model = kept(await startModel());
  const proxy = kept(await startOrgProxy(org.url));
  const masterKey = randomBytes(32).toString('base64');
  const join = (name: string) =>
    startMember(name, {
      ...postgres.variables,
      ...s3.variables,
      AMBIT_MASTER_KEY: masterKey,
      AMBIT_OUTBOUND__ALLOW: `["${proxy.address}"]`,
      AMBIT_KNOWLEDGE__EMBEDDINGS: 'off',
      AMBIT_LIMITS__RUNS: '100',
      AMBIT_MODELS__SCRIPTED__PROVIDER: 'openai-compatible',
      AMBIT_MODELS__SCRIPTED__URL: `http://${model.address}/${name}/v1`,
      AMBIT_MODELS__SCRIPTED__NAME: 'scripted',
      AMBIT_MODELS__SCRIPTED__INPUT_PRICE: '0',
      AMBIT_MODELS__SCRIPTED__OUTPUT_PRICE: String((LIMIT_USD * 1e6) / CALLS_WITHIN_LIMIT / OUTPUT_TOKENS),
    }).then(kept);

  const starting = ['a', 'b', 'c'].map(join);
  // If one fails, the others are still kept, and so stopped.
  await Promise.allSettled(starting);
  /** Those that a load balancer would send requests to. */
  let members = await Promise.all(starting);
  const firstKeys = members.flatMap(({ firstKey }) => firstKey ?? []);
  assert.equal(firstKeys.length, 1, 'of servers that start together, exactly one makes the organization');
  const [key] = firstKeys;
  const on = (index: number): Server => ({ ...members[index], key });

  await t.test('a key that is revoked on one is refused at once on another', async () => {
    const { apiKey, secret } = await call<{ apiKey: { id: string }; secret: string }>(
      on(0),
      'mutation { apiKeyCreate(input: {label: "Brief"}) { apiKey { id } secret userErrors { message } } }',
    );
    const headers = { authorization: `Bearer ${secret}`, 'content-type': 'application/json' };
    const request = { method: 'POST', headers, body: JSON.stringify({ query: '{ viewer { kind } }' }) };
    const statuses = () => Promise.all(members.map(async ({ url }) => (await fetch(`${url}/graphql`, request)).status));
    assert.deepEqual(await statuses(), [200, 200, 200]);
    await call(on(0), 'mutation ($id: ID!) { apiKeyRevoke(id: $id) { userErrors { message } } }', { id: apiKey.id });
    assert.deepEqual(await statuses(), [401, 401, 401]);
  });

  const handbook = '# Warranty\n\nA gateway has a warranty of three years.\n';
  const { versionId } = await createAgent(on(0), 'Librarian');
  async function findHandbook(server: Server) {
    const { file } = await eventually('the passage', async () => {
      const passages = await call<{ file: { downloadPath: string } }[]>(
        server,
        'query ($id: ID!) { knowledgeSearch(versionId: $id, query: "warranty") { file { downloadPath } } }',
        { id: versionId },
      );
      return passages.at(0);
    });
    const download = await fetch(server.url + file.downloadPath, { headers: { authorization: `Bearer ${key}` } });
    assert.equal(await download.text(), handbook);
  }
  await t.test('a file that is uploaded on one is searched and downloaded on the others', async () => {
    const { status, reason } = await uploadFile(on(0), versionId, new File([handbook], 'handbook.md'));
    assert.equal(status, 'SEARCHABLE', String(reason));
    for (const index of [1, 2]) await findHandbook(on(index));
  });

  const writer = await deployWriter(on(1), `http://${proxy.address}`);
  const spender = await deploySpender(on(2));
  const caller = new Caller(key);
  const turns: Turn[] = [];
  let sent = 0;
  let isLoaded = true;
  t.after(() => (isLoaded = false));

  async function takeTurn(agentId: string, kind: string) {
    let choice = sent++;
    const tag = `${kind}-${choice}`;
    const hops = choice % 2 === 0;
    const pick = (among: Member[]) => among[choice++ % among.length].url;
    const runId = await caller.send(() => pick(members), agentId, tag);
    // Its model call tells which server has the run. One that the limit stops makes none.
    for (let waits = 0; waits < 40 && !model.lastCall(tag); waits++) await sleep(25);
    const elsewhere = () => pick(members.filter(({ name }) => name !== model.lastCall(tag)?.member));
    const turn = { tag, runId, ...(await caller.watch(elsewhere, runId, hops)) };
    turns.push(turn);
    return turn;
  }
  const load = Promise.allSettled([
    ...Array.from({ length: WRITERS }, async (_, index) => {
      await sleep(index * 250);
      while (isLoaded) await takeTurn(writer, 'write');
    }),
    ...Array.from({ length: SPENDERS }, async () => {
      while (!t.signal.aborted && (await takeTurn(spender, 'spend')).status === 'COMPLETED');
    }),
  ]);

  /** Waits until work that starts from now on gets done. */
  async function progress() {
    const first = sent;
    const isNew = ({ tag }: Turn) => tag.startsWith('write') && Number(tag.split('-')[1]) >= first;
    await eventually('new turns to end', () => turns.filter(isNew).length >= WRITERS || undefined);
  }

  let expiries = 0;
  async function expireTokens() {
    expiries += 1;
    proxy.expireTokens();
    await progress();
  }

  const takeovers: number[] = [];
  const interrupted: string[] = [];
  /** Signals a server that is in the middle of both a write and a reply, and waits for others to take them over. */
  async function strike(signal: NodeJS.Signals) {
    const write = await proxy.holdNextWrite();
    const victim = members.find(({ name }) => name === model.lastCall(write.tag)?.member);
    assert.ok(victim);
    const reply = await eventually('a reply to be under way', () =>
      model.calls.find(({ member, wordsSent }) => member === victim.name && wordsSent > 4 && wordsSent < 15),
    );
    victim.signal(signal);
    const struckAt = Date.now();
    members = members.filter((member) => member !== victim);
    write.release();
    for (const tag of [write.tag, reply.tag]) {
      const { startedAt } = await eventually(`${tag} to be taken over`, () =>
        model.calls.find((call) => call.tag === tag && call.member !== victim.name),
      );
      takeovers.push(startedAt - struckAt);
    }
    interrupted.push(write.tag);
    return { victim, struckAt };
  }

  await progress();
  await expireTokens();
  const calm = [...turns];

  await strike('SIGKILL');
  members.push(await join('d'));
  await expireTokens();

  // It wakes with a dead access token, and the memory of a used refresh token.
  const { victim: sleeper, struckAt } = await strike('SIGSTOP');
  await expireTokens();
  await sleep(Math.max(0, struckAt + PAUSE_MS - Date.now()));
  sleeper.signal('SIGCONT');
  members.push(sleeper);
  await progress();

  await postgres.restart();
  for (const { name, isReady } of members) await eventually(`${name} to be ready again`, isReady);
  await progress();
  await expireTokens();
  isLoaded = false;
  const failures = (await load).filter(({ status }) => status === 'rejected');
  const { tag: lastWrite } = await takeTurn(writer, 'write');
  t.diagnostic(`${turns.length} turns; taken over after ${takeovers.join(', ')} ms`);

  const answered = turns.filter(({ tag, stopReason }) => !(tag.startsWith('spend') && stopReason === 'SPEND_LIMIT'));
  const outcomes = new Map<string, string[]>();

  await t.test('no acknowledged message is lost, and each is answered once', async () => {
    assert.deepEqual(failures, []);
    for (const [index, { tag, runId, status, error }] of answered.entries()) {
      assert.equal(status, 'COMPLETED', `${tag}: ${error}`);
      const { toolCalls, conversation } = await call<{
        toolCalls: { outcome: string }[];
        conversation: { messages: { nodes: { text: string }[] } };
      }>(
        on(index % members.length),
        'query ($id: ID!) { run(id: $id) { toolCalls { outcome } conversation { messages { nodes { text } } } } }',
        { id: runId },
      );
      assert.deepEqual(conversation.messages.nodes, [{ text: tag }, { text: replyTo(tag) }]);
      outcomes.set(
        tag,
        toolCalls.map(({ outcome }) => outcome),
      );
    }
  });

  await t.test('runs are taken over within 15 s', () => assert.ok(Math.max(...takeovers) <= TAKEOVER_MS));

  await t.test('no write repeats, and one that was cut off stays unknown', () => {
    const { writes } = proxy.seen;
    assert.deepEqual(writes, [...new Set(writes)]);
    for (const [tag, [outcome]] of outcomes) if (outcome === 'OK') assert.ok(writes.includes(tag), tag);
    for (const tag of interrupted) assert.deepEqual(outcomes.get(tag), ['UNKNOWN'], tag);
    assert.deepEqual(outcomes.get(lastWrite), ['OK']);
  });

  await t.test('the limit is reached and not passed', async () => {
    const calls = model.calls.filter(({ tag }) => tag.startsWith('spend')).length;
    assert.ok(calls <= CALLS_WITHIN_LIMIT && calls > CALLS_WITHIN_LIMIT / 2, `the model was called ${calls} times`);
    assert.equal(turns.length - answered.length, SPENDERS);
    const { spentThisMonthUsd } = await call<{ spentThisMonthUsd: string }>(
      on(0),
      'query ($id: ID!) { agent(id: $id) { spentThisMonthUsd } }',
      { id: spender },
    );
    assert.ok(Number(spentThisMonthUsd) <= LIMIT_USD, spentThisMonthUsd);
  });

  await t.test('the token is refreshed once for each expiry', () => assert.equal(proxy.seen.refreshes, expiries));

  await t.test('every subscriber ends with the whole reply, and is never shown a wrong one', () => {
    assert.ok(answered.some(({ connections }) => connections > 1));
    for (const { tag, replies, drafts } of answered) {
      assert.deepEqual(replies, [replyTo(tag)]);
      for (const draft of drafts) assert.equal(draft, replyTo(tag).slice(0, draft.length));
    }
  });

  await t.test('a subscriber on another server sees text while the model is still writing', () => {
    // A fault may keep a subscriber away until the end, so this is asked of the turns before them and the last.
    for (const { tag, firstDeltaAt = Infinity } of [...calm, ...answered.slice(-WRITERS)]) {
      assert.ok(firstDeltaAt < (model.lastCall(tag)?.endedAt ?? 0), tag);
    }
  });

  await t.test('a server that joined later has the file too', () =>
    findHandbook(on(members.findIndex(({ name }) => name === 'd'))),
  );
});
