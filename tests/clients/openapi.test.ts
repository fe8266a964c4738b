// Checks the OpenAPI file, and has schemathesis hold the real server to it.

import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test } from 'node:test';
import { promisify } from 'node:util';
import { CACHE, call, createAgent, ROOT, startModel, startServer } from './support';

interface Document {
  openapi: string;
  servers: { url: string }[];
  paths: Record<string, Record<string, { operationId: string }>>;
  components: { schemas: Record<string, { properties: Record<string, object> }> };
}

interface Exchange {
  request: { method: string; url: string };
  response: { status: number; content: { text?: string } };
}

const FILE = join(ROOT, 'src/http/openapi.json');
const DOCUMENT = JSON.parse(readFileSync(FILE, 'utf8')) as Document;
const OPERATIONS = Object.entries(DOCUMENT.paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, { operationId }]) => ({ path, method: method.toUpperCase(), operationId })),
);

/** The file is stricter than the server about `hostContext`, and cannot state rules such as "a CHOICE has choices". */
const CHECKS = [
  'not_a_server_error',
  'status_code_conformance',
  'content_type_conformance',
  'response_schema_conformance',
  'ignored_auth',
];

async function runTool(name: string, args: string[], cwd = ROOT) {
  await promisify(execFile)(join(CACHE, 'linters/bin', name), args, { cwd, env: { PATH: process.env.PATH } }).catch(
    (error: Error & { stdout: string }) => assert.fail(`${error.message}\n${error.stdout}`),
  );
}

test('the OpenAPI file is valid', () => runTool('openapi-spec-validator', ['--schema', '3.0', FILE]));

test('the OpenAPI file keeps to what External Services imports', () => {
  assert.match(DOCUMENT.openapi, /^3\.0\./);
  for (const { method, operationId } of OPERATIONS) {
    assert.ok(['GET', 'POST', 'PUT', 'PATCH', 'DELETE'].includes(method));
    assert.match(operationId, /^[a-z][A-Za-z]*$/);
  }
  JSON.stringify(DOCUMENT, (name, value) => {
    assert.ok(!['headers', 'callbacks', 'mapping'].includes(name), name);
    if (name === 'content') assert.deepEqual(Object.keys(value), ['application/json']);
    return value;
  });
});

test('the server does as its OpenAPI file says', { timeout: 300_000 }, async (t) => {
  const model = await startModel(() => ['Done.']);
  t.after(model.stop);
  const server = await startServer(model.settings);
  t.after(server.stop);
  const dir = await mkdtemp(join(tmpdir(), 'ambit-openapi-'));
  t.after(() => rm(dir, { recursive: true }));

  const served = (await (await fetch(`${server.url}/v1/openapi.json`)).json()) as Document;
  assert.deepEqual(served, { ...DOCUMENT, servers: served.servers });
  assert.equal(new URL(served.servers[0].url).origin, server.url);

  const { agentId, versionId } = await createAgent(server, 'Help desk');
  await call(server, 'mutation ($id: ID!) { versionDeploy(id: $id) { userErrors { message } } }', { id: versionId });
  const { conversation, run } = await call<Record<string, { id: string }>>(
    server,
    `mutation ($agentId: ID!) {
      conversationStart(input: {agentId: $agentId, message: "Hello."}) {
        conversation { id } run { id } userErrors { message }
      }
    }`,
    { agentId },
  );

  // Invented ids would reach nothing but "not found". Valid cases get these, and invalid ones still get others.
  const { properties } = served.components.schemas.Invocation;
  properties.agentId = { type: 'string', enum: [agentId] };
  properties.conversationId = { type: 'string', nullable: true, enum: [conversation.id, null] };
  await writeFile(join(dir, 'openapi.json'), JSON.stringify(served));
  await writeFile(
    join(dir, 'schemathesis.toml'),
    `[parameters]\nagentId = "${agentId}"\nthreadId = "${conversation.id}"\nrunId = "${run.id}"\n`,
  );
  await runTool(
    'schemathesis',
    [
      ...['run', 'openapi.json', '--url', server.url, '--header', `Authorization: Bearer ${server.key}`],
      ...['--checks', CHECKS.join(), '--phases', 'coverage,fuzzing', '--seed', '1', '--max-examples', '20'],
      ...['--generation-database', 'none', '--suppress-health-check', 'all', '--request-timeout', '120'],
      ...['--report-har-path', 'traffic.har', '--no-color'],
    ],
    dir,
  );

  const { log } = JSON.parse(await readFile(join(dir, 'traffic.har'), 'utf8')) as { log: { entries: Exchange[] } };
  for (const { path, method, operationId } of OPERATIONS) {
    const route = new RegExp(`^${path.replace(/\{\w+\}/, '[^/]+')}$`);
    const bodies = log.entries
      .filter(({ request }) => request.method === method && route.test(new URL(request.url).pathname))
      .flatMap(({ response }) => (response.status === 200 ? [response.content.text ?? ''] : []));
    // A batch is a 200 even if each of its requests was rejected.
    const success = ['startThread', 'listMessages'].includes(operationId) ? /./ : /"COMPLETED"/;
    assert.ok(
      bodies.some((body) => success.test(body)),
      `${operationId} never succeeded`,
    );
  }
});
