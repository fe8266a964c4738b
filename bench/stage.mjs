// What the scripts that measure Ambit alone have in common.

import { mkdirSync, mkdtempSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { client } from './client.mjs';
import { freePort, launch } from './process.mjs';

const CACHE = process.env.XDG_CACHE_HOME || join(homedir(), '.cache');
const RUNS = join(process.env.BENCH_HOME || join(CACHE, 'ambit-bench'), 'runs');

export function newFolder(name) {
  mkdirSync(RUNS, { recursive: true });
  return mkdtempSync(join(RUNS, `${name}-`));
}

/** `describe` gets a free port, and gives what `launch` takes. */
export async function start(dir, name, describe) {
  const port = await freePort();
  const http = client(port);
  const { stop, ...rest } = await launch(describe(port), http, dir, join(dir, `${name}.log`));
  return { ...rest, port, http, stop: () => (http.close(), stop()) };
}

export const percentile = (values, share) => values.toSorted((a, b) => a - b)[Math.ceil(share * values.length) - 1];
