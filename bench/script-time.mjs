// Times `print(1 + 1)` in the sandbox: node script-time.mjs [BINARY]

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { loadavg, tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { json } from 'node:stream/consumers';
import { client } from './client.mjs';
import { freePort, launch } from './process.mjs';

const BINARY = process.argv[2]
  ? resolve(process.argv[2])
  : new URL('../target/release/ambit', import.meta.url).pathname;
const WARM_UP = 5;
const RUNS = 100;

const model = createServer(async (request, response) => {
  const hasRun = (await json(request)).messages.at(-1).role === 'tool';
  const called = { name: 'code_run', arguments: JSON.stringify({ code: 'print(1 + 1)' }) };
  const delta = hasRun
    ? { content: 'Done.' }
    : { tool_calls: [{ index: 0, id: 'call_1', type: 'function', function: called }] };
  const chunk = { choices: [{ index: 0, delta, finish_reason: hasRun ? 'stop' : 'tool_calls' }] };
  response.writeHead(200, { 'content-type': 'text/event-stream' });
  response.end(`data: ${JSON.stringify(chunk)}\n\ndata: [DONE]\n\n`);
});
await once(model.listen(0, '127.0.0.1'), 'listening');

const [dir, port] = [mkdtempSync(join(tmpdir(), 'ambit-bench-')), await freePort()];
writeFileSync(
  join(dir, 'ambit.toml'),
  `listen = "127.0.0.1:${port}"
  knowledge.embeddings = "off"
  [models.scripted]
  provider = "openai-compatible"
  url = "http://127.0.0.1:${model.address().port}/v1"
  name = "scripted"
  input_price = 1.0
  output_price = 5.0`,
);
const [http, log] = [client(port), join(dir, 'log')];
const server = await launch({ argv: [BINARY, 'serve'], ready: '/healthz' }, http, dir, log);
try {
  const headers = { authorization: `Bearer ${/only once:\s+(\S+)/.exec(readFileSync(log, 'utf8'))[1]}` };
  const post = async (path, body) => JSON.parse(await http.call('POST', path, body, headers));
  const ask = async (query) => Object.values((await post('/graphql', { query })).data)[0];
  const { agent } = await ask('mutation { agentCreate(input: {name: "Bench"}) { agent { id latestVersion { id } } } }');
  const version = `id: "${agent.latestVersion.id}"`;
  await ask(`mutation { versionUpdate(${version}, patch: {tools: [CODE]}) { __typename } }`);
  await ask(`mutation { versionDeploy(${version}) { __typename } }`);

  const times = { 'tool call': [], 'whole turn': [] };
  for (let run = 0; run < WARM_UP + RUNS; run++) {
    const began = performance.now();
    const { results } = await post('/v1/invocations', { requests: [{ agentId: agent.id, message: 'Add.' }] });
    times['whole turn'].push(performance.now() - began);
    const { toolCalls } = await ask(`{ run(id: "${results[0].runId}") { toolCalls { result durationMs } } }`);
    assert.equal(toolCalls[0].result, '2');
    times['tool call'].push(toolCalls[0].durationMs);
  }
  for (const [name, all] of Object.entries(times)) {
    const sorted = all.slice(WARM_UP).sort((a, b) => a - b);
    const at = (share) => sorted[Math.ceil(share * RUNS) - 1].toFixed(0);
    console.log(`${name}: fastest ${sorted[0].toFixed(0)} ms, median ${at(0.5)} ms, p95 ${at(0.95)} ms`);
  }
  console.log(`load average: ${loadavg()[0].toFixed(1)}`);
} finally {
  await server.stop();
  http.close();
  model.close();
  rmSync(dir, { recursive: true });
}
