// Ambit under its default settings, through its public GraphQL API. Its tool is the real keyword search.

import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';

const RELEASE_BUILD = fileURLToPath(new URL('../../target/release/ambit', import.meta.url));
const BINARY = resolve(process.env.AMBIT_BINARY || RELEASE_BUILD);
const INDEX_TIMEOUT_MS = 30_000;

const CREATE = `mutation ($name: String!) {
  agentCreate(input: {name: $name}) { agent { id latestVersion { id } } userErrors { message } }
}`;
const UPDATE = `mutation ($id: ID!, $patch: VersionPatch!) {
  versionUpdate(id: $id, patch: $patch) { userErrors { message } }
}`;
const UPLOAD = `mutation ($id: ID!, $file: Upload!) {
  knowledgeFileUpload(versionId: $id, file: $file, searchable: true) { userErrors { message } }
}`;
const FILES = 'query ($id: ID!) { version(id: $id) { knowledgeFiles { status reason } } }';
const DEPLOY = 'mutation ($id: ID!) { versionDeploy(id: $id) { userErrors { message } } }';
const START = `mutation ($agentId: ID!, $message: String!) {
  conversationStart(input: {agentId: $agentId, message: $message}) { run { id } userErrors { message } }
}`;
const EVENTS = `subscription ($runId: ID!) {
  runEvents(runId: $runId) { ... on TextDelta { text } ... on RunEnded { run { status error } } }
}`;

/** What `setup` made for each context. */
const agents = new WeakMap();

/** The one root field of a result. */
export function field({ data, errors }) {
  if (errors) throw new Error(errors[0].message);
  const [value] = Object.values(data);
  if (value.userErrors?.length) throw new Error(value.userErrors[0].message);
  return value;
}

export function command({ port, modelUrl, dir, provider = 'openai-compatible' }) {
  const model = `[models.scripted]
provider = "${provider}"
url = "${modelUrl}"
name = "scripted"
input_price = 1.0
output_price = 5.0
`;
  const config = `listen = "127.0.0.1:${port}"\n\n[knowledge]\nembeddings = "off"\n\n${modelUrl ? model : ''}`;
  writeFileSync(join(dir, 'ambit.toml'), config);
  return { argv: [BINARY, 'serve'], ready: '/healthz' };
}

/** Makes an organization, and calls the API as its owner. */
export function signIn({ http, dir }) {
  const options = { cwd: dir, env: { PATH: process.env.PATH } };
  const { apiKey } = JSON.parse(execFileSync(BINARY, ['org', 'create', 'Benchmark'], options));
  const headers = { authorization: `Bearer ${apiKey}` };
  const call = async (query, variables) =>
    field(JSON.parse(await http.call('POST', '/graphql', { query, variables }, headers)));
  return {
    headers,
    call,
    async create(name) {
      const { agent } = await call(CREATE, { name });
      return { agentId: agent.id, versionId: agent.latestVersion.id };
    },
    update: (id, patch) => call(UPDATE, { id, patch }),
    deploy: (id) => call(DEPLOY, { id }),
    start: (agentId, message) => call(START, { agentId, message }),
  };
}

async function upload({ port, passage }, { headers, call }, id) {
  const body = new FormData();
  body.set('operations', JSON.stringify({ query: UPLOAD, variables: { id, file: null } }));
  body.set('map', JSON.stringify({ file: ['variables.file'] }));
  body.set('file', new Blob([passage]), 'refunds.txt');
  const response = await fetch(`http://127.0.0.1:${port}/graphql`, { method: 'POST', headers, body });
  field(await response.json());

  const deadline = performance.now() + INDEX_TIMEOUT_MS;
  for (;;) {
    const [{ status, reason }] = (await call(FILES, { id })).knowledgeFiles;
    if (status === 'SEARCHABLE') return;
    if (status !== 'INDEXING' || performance.now() > deadline) throw new Error(`the file is ${status}: ${reason}`);
    await sleep(10);
  }
}

export async function setup(context) {
  const api = signIn(context);
  const { agentId, versionId } = await api.create('Support');
  await api.update(versionId, { profile: 'You are a support agent.', tools: ['KNOWLEDGE_BASE'] });
  await upload(context, api, versionId);
  await api.deploy(versionId);
  agents.set(context, { api, agentId });
}

export async function turn(context, onText) {
  const { api, agentId } = agents.get(context);
  const { run } = await api.start(agentId, context.question);
  let ended;
  const onEvent = ({ data, errors }) => {
    if (errors) throw new Error(errors[0].message);
    onText(data.runEvents.text);
    ended ??= data.runEvents.run;
  };
  await context.http.stream('/graphql', { query: EVENTS, variables: { runId: run.id } }, onEvent, api.headers);
  if (!ended) throw new Error('the stream closed before the run ended');
  if (ended.status !== 'COMPLETED') throw new Error(`the run is ${ended.status}: ${ended.error}`);
}
