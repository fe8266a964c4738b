import assert from 'node:assert/strict';
import { heading, reads, row, TRANSPORTS, turns } from './table.mjs';

export async function database({ copy, plain }, options) {
  const sides = [{ site: await copy('runs', 100), ...plain }, { site: await copy('runs', Number(options.runs)), ...plain }];
  heading(`A database of 100 and of ${Number(options.runs).toLocaleString('en')} runs`);
  const ofAgent = (fields) => ({ agentId }) => `{ agent(id: "${agentId}") { ${fields} } }`;
  const conversations = (filter) => ofAgent(`conversations(everyones: true, first: 20, filter: {${filter}}) { nodes { id } }`);
  await reads('Agents by their last run', sides, () => '{ agents(orderBy: LAST_RUN) { nodes { lastRun { status } spentThisMonthUsd } } }', { ways: TRANSPORTS });
  for (const [feature, filter, count] of [
    ['20 conversations', '', 20],
    ['Those with a failed run, which are none', 'runStatus: FAILED', 0],
    ['Those with a cancelled run, which are none', 'runStatus: CANCELLED', 0],
    ['Those with a run under way, which are none', 'runStatus: RUNNING', 0],
    ['Those that are tests, which are none', 'test: true', 0],
    ['Those rated down, which are none', 'rating: DOWN', 0],
    ['Those of one person, which are none', 'starterId: "nobody"', 0],
    ['Those that wait for a person', 'handover: [WAITING]', 0],
  ]) {
    await reads(feature, sides, conversations(filter), { check: (agent) => assert.equal(agent.conversations.nodes.length, count) });
  }
  await reads('Performance by version', sides, ofAgent('performance { runs meanDurationMs }'));
  await reads('The trust score', sides, ofAgent('trust { score }'));
  await reads('Usage', sides, () => '{ usage { nodes { __typename } } }');
  await reads('Pending approvals', sides, () => '{ pendingApprovals { nodes { id } } }');
  await row('`agent export`', 'CLI', sides, ({ site, agentId }) => site.cli(['agent', 'export', agentId]));
  await row('`doctor`', 'CLI', sides, ({ site }) => site.cli(['doctor']));
  if (options.backup) await row('`backup`', 'CLI', sides, ({ site }) => site.cli(['backup', `backup-${performance.now()}`]));
  await turns('A turn', sides, () => 'What is the refund policy?');
  await row('A batch of 200 turns', 'Flow', sides, ({ site, agentId }) => site.batch(Array(200).fill({ agentId, message: 'Hello' })));
}
