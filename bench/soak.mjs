// Holds Ambit at half of its peak load: node soak.mjs [--minutes 20] [--rate TURNS_A_SECOND]
// Prints one JSON line for the peak, one for each minute, and a verdict. Exits with 1 if something grew or failed.

import { readdirSync, readFileSync, rmSync, statSync } from 'node:fs';
import { loadavg } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import * as ambit from './adapters/ambit.mjs';
import { PASSAGE, QUESTION, REPLY } from './script.mjs';
import { newFolder, percentile, start } from './stage.mjs';

const MODEL = fileURLToPath(new URL('model.mjs', import.meta.url));
const BURST = { clients: 32, seconds: 15 };
/** A turn that is due while this many are under way is skipped, and counted. */
const MOST_IN_FLIGHT = 256;
/** How far the last quarter may be above the second, in which the caches have filled. */
const TOLERANCE = 1.15;
const WATCHED = ['rssMb', 'openFiles', 'walMb'];

const { values: options } = parseArgs({
  options: { minutes: { type: 'string', default: '20' }, rate: { type: 'string' } },
});
const minutes = Number(options.minutes);
if (!(minutes >= 1 && Number(options.rate ?? 1) > 0)) {
  console.error('usage: node soak.mjs [--minutes 20] [--rate TURNS_A_SECOND]');
  process.exit(2);
}
const round = (_, value) => (typeof value === 'number' ? Number(value.toFixed(2)) : value);
const print = (line) => console.log(JSON.stringify(line, round));

const dir = newFolder('soak');
const model = await start(dir, 'model', (port) => ({ argv: [process.execPath, MODEL, port], ready: '/health' }));
const modelUrl = `http://127.0.0.1:${model.port}/v1`;
const server = await start(dir, 'server', (port) => ambit.command({ port, modelUrl, dir }));
const context = { port: server.port, http: server.http, dir, question: QUESTION, passage: PASSAGE };
await ambit.setup(context);

async function turn() {
  let reply = '';
  await ambit.turn(context, (text) => (reply += text ?? ''));
  if (reply.trim() !== REPLY.trim()) throw new Error(`wrong reply: "${reply.slice(0, 80)}"`);
}

async function measurePeak() {
  const started = performance.now();
  let turns = 0;
  const work = async () => {
    for (; performance.now() - started < BURST.seconds * 1000; turns++) await turn();
  };
  await Promise.all(Array.from({ length: BURST.clients }, work));
  return (turns * 1000) / (performance.now() - started);
}

function sample() {
  const mb = (name) => statSync(join(dir, 'ambit-data', name)).size / 2 ** 20;
  const status = readFileSync(`/proc/${server.pid}/status`, 'utf8');
  return {
    rssMb: /VmRSS:\s+(\d+)/.exec(status)[1] / 1024,
    openFiles: readdirSync(`/proc/${server.pid}/fd`).length,
    walMb: mb('ambit.db-wal'),
    databaseMb: mb('ambit.db'),
  };
}

const peak = options.rate ? undefined : await measurePeak();
const rate = Number(options.rate ?? peak / 2);
print({ peak, rate, loadAverage: loadavg()[0] });

const newMinute = () => ({ times: [], errors: [], skipped: 0, samples: [], cpuMs: server.usage().cpuMs });
const inFlight = new Set();
const lines = [];
const started = performance.now();
let current = newMinute();
const sampler = setInterval(() => current.samples.push(sample()), 1000);

function startTurn() {
  if (inFlight.size >= MOST_IN_FLIGHT) return void current.skipped++;
  const began = performance.now();
  const running = turn()
    .then(
      () => current.times.push(performance.now() - began),
      (error) => current.errors.push(error.message),
    )
    .finally(() => inFlight.delete(running));
  inFlight.add(running);
}

// Turns start on a schedule, however long earlier ones take.
for (let minute = 1, due = 0; minute <= minutes; minute++) {
  for (let elapsed; (elapsed = performance.now() - started) < minute * 60_000; await sleep(2)) {
    for (; due < (elapsed * rate) / 1000; due++) startTurn();
  }
  const { times, errors, skipped, samples, cpuMs } = current;
  current = newMinute();
  const median = (key) => percentile(samples.map((sample) => sample[key]), 0.5);
  lines.push({
    minute,
    turns: times.length,
    skipped,
    failures: errors.length,
    firstError: errors[0]?.slice(0, 200),
    cpuMsPerTurn: (current.cpuMs - cpuMs) / times.length,
    turnMsP50: percentile(times, 0.5),
    turnMsP99: percentile(times, 0.99),
    ...Object.fromEntries([...WATCHED, 'databaseMb'].map((key) => [key, median(key)])),
    loadAverage: loadavg()[0],
  });
  print(lines.at(-1));
}
await Promise.all(inFlight);
clearInterval(sampler);
await sleep(5000);

function quarter(key, number) {
  const within = lines.slice(Math.floor(((number - 1) * minutes) / 4), Math.ceil((number * minutes) / 4));
  return percentile(within.map((line) => line[key]), 0.5);
}
const grew = WATCHED.filter((key) => quarter(key, 4) > quarter(key, 2) * TOLERANCE);
const failures = lines.reduce((sum, line) => sum + line.failures, current.errors.length);
print({ grew, failures, atRest: sample() });

await server.stop();
await model.stop();
rmSync(dir, { recursive: true });
process.exitCode = grew.length + failures > 0 ? 1 : 0;
