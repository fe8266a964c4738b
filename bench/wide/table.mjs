// Times one act on a small and a large side, and prints it as a row. A side has a `site`, and may `prepare` each sample.

import { readdirSync, readFileSync } from 'node:fs';
import { loadavg } from 'node:os';
import { percentile } from '../stage.mjs';

/** A row is sampled this many times, or until its time is up. */
const SAMPLES = 11;
const ROW_MS = 1500;

/** Of the server's threads, to the nanosecond. */
function cpuMs({ pid }) {
  const ofThread = (id) => {
    try {
      return [[id, parseInt(readFileSync(`/proc/${pid}/task/${id}/schedstat`, 'utf8')) / 1e6]];
    } catch {
      return []; // It has just ended.
    }
  };
  return new Map(readdirSync(`/proc/${pid}/task`).flatMap(ofThread));
}

const figure = (value) => Number(value.toPrecision(value < 10 ? 2 : 3)).toLocaleString('en');

/** Times `act` on the two sides in turn, so that both meet the same noise. The first round is a warm-up, if there is another. */
export async function row(feature, way, sides, act) {
  const samples = [[], []];
  try {
    const started = performance.now();
    for (let round = 0; round <= SAMPLES && performance.now() - started < ROW_MS * (round < 2 ? 4 : 1); round++) {
      for (const [index, side] of sides.entries()) {
        const given = { ...side, ...(await side.prepare?.()) };
        const [before, began] = [cpuMs(side.site), performance.now()];
        await act(given);
        const ms = performance.now() - began;
        const cpu = [...cpuMs(side.site)].reduce((sum, [id, total]) => sum + total - (before.get(id) ?? 0), 0);
        samples[index].push({ ms, cpu });
      }
    }
  } catch (error) {
    process.exitCode = 1;
    return console.log(`| ${feature} | ${way} | failed: ${error.message.replaceAll(/\s+/g, ' ').slice(0, 200)} | | | | |`);
  }
  const medians = (key) => samples.map((all) => percentile(all.slice(all.length > 1 ? 1 : 0).map((one) => one[key]), 0.5));
  const [ms, cpu] = [medians('ms'), medians('cpu')];
  console.log(`| ${[feature, way, ...[...ms, ...cpu].map(figure), `${figure(ms[1] / ms[0])}×`].join(' | ')} |`);
}

export function heading(title) {
  console.log(`\n### ${title}\n\nThe load average was ${loadavg()[0].toFixed(1)}.\n`);
  console.log('| Feature | Interface | Small, ms | Large, ms | Small, CPU ms | Large, CPU ms | Large over small |');
  console.log('| --- | --- | --: | --: | --: | --: | --: |');
}

export const WAYS = ['SSE', 'WebSocket', 'Flow', 'MCP', 'CLI'];
export const TRANSPORTS = ['HTTP', 'WebSocket', 'SSE'];

/** A row for each way. `message` gets the side's `proof`. */
export async function turns(feature, sides, message, ways = WAYS) {
  for (const way of ways) {
    await row(feature, way, sides, ({ site, agentId, conversationId, proof }) =>
      site.turn[way]({ agentId, conversationId, message: message(proof) }),
    );
  }
}

/** A row for each transport. `check` gets the answer and the side, and throws if the answer is wrong. */
export async function reads(feature, sides, query, { ways = ['HTTP'], check } = {}) {
  for (const way of ways) {
    await row(feature, way, sides, async (side) => {
      const [answer] = await side.site.graphql[way](query(side));
      check?.(answer, side);
    });
  }
}
