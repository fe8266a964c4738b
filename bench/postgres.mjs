// What a turn costs on PostgreSQL: node postgres.mjs URL
// URL names an empty database of a PostgreSQL on this machine that does nothing else. It needs `psql`.

import { execFileSync } from 'node:child_process';
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { loadavg } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import * as ambit from './adapters/ambit.mjs';
import { usage } from './process.mjs';
import { PASSAGE, QUESTION } from './script.mjs';
import { newFolder, start } from './stage.mjs';

const MODEL = fileURLToPath(new URL('model.mjs', import.meta.url));
const CLIENTS = 32;
const [url] = process.argv.slice(2);
if (!url) {
  console.error('usage: node postgres.mjs URL');
  process.exit(2);
}
const sql = (text) => execFileSync('psql', ['-AtXc', text, url], { encoding: 'utf8' }).trim();
const postmaster = parseInt(sql("SELECT pg_read_file('postmaster.pid')"));

const dir = newFolder('postgres');
const model = await start(dir, 'model', (port) => ({ argv: [process.execPath, MODEL, port], ready: '/health' }));
const server = await start(dir, 'server', (port) => {
  const command = ambit.command({ port, modelUrl: `http://127.0.0.1:${model.port}/v1`, dir });
  const settings = join(dir, 'ambit.toml');
  writeFileSync(settings, `database_url = "${url}"\n${readFileSync(settings, 'utf8')}`);
  return command;
});
const context = { port: server.port, http: server.http, dir, question: QUESTION, passage: PASSAGE };
await ambit.setup(context);

async function burst(seconds) {
  const started = performance.now();
  let turns = 0;
  const work = async () => {
    for (; performance.now() - started < seconds * 1000; turns++) await ambit.turn(context, () => {});
  };
  await Promise.all(Array.from({ length: CLIENTS }, work));
  const turnsPerSecond = (turns * 1000) / (performance.now() - started);
  await sleep(500);
  return { turns, turnsPerSecond };
}

const totals = () => ({
  serverCpuMs: server.usage().cpuMs,
  postgresCpuMs: usage(postmaster).cpuMs,
  writeTransactions: Number(sql('SELECT pg_current_xact_id()')),
  walBytes: Number(sql("SELECT pg_current_wal_lsn() - '0/0'")),
  storedBytes: Number(sql('SELECT pg_database_size(current_database())')),
});

await burst(3);
const before = totals();
const { turns, turnsPerSecond } = await burst(15);
const eachTurn = Object.fromEntries(Object.entries(totals()).map(([key, total]) => [key, (total - before[key]) / turns]));
const round = (_, value) => (typeof value === 'number' ? Number(value.toFixed(2)) : value);
console.log(JSON.stringify({ turns, turnsPerSecond, eachTurn, loadAverage: loadavg()[0] }, round));

await server.stop();
await model.stop();
rmSync(dir, { recursive: true });
