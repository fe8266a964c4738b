import assert from 'node:assert/strict';
import { ANSWER, asking } from '../stand-ins.mjs';
import { SOQL } from './installation.mjs';
import { expect } from './site.mjs';
import { heading, reads, row, TRANSPORTS } from './table.mjs';

const RESULTS = 'results { name passed failures }';

/** A site whose agent has `count` scenarios of one message. One in five queries the org. */
async function examined({ copy, agents }, count) {
  const site = await copy();
  // A new agent has its template's scenarios.
  for (const { id } of await site.call(`{ scenarios(agentId: "${agents.small.agentId}") { id } }`)) {
    await site.call(`mutation { scenarioDelete(id: "${id}") { userErrors { message } } }`);
  }
  const querying = { messages: [asking('salesforce_query', { soql: SOQL }, 'Row 9')], expectedTools: ['salesforce_query'] };
  const talking = { messages: ['What is the refund policy?'], forbiddenTools: ['salesforce_query'] };
  const create = `mutation ($input: ScenarioInput!) { scenarioCreate(agentId: "${agents.small.agentId}", input: $input) { userErrors { message } } }`;
  for (let at = 0; at < count; at++) {
    await site.call(create, { input: { name: `Scenario ${at}`, checks: [{ value: ANSWER }], ...(at % 5 ? talking : querying) } });
  }
  return { site, ...agents.small, count, evaluationIds: [] };
}

const allPassed = (results, { count }) => assert.equal(results.filter(({ passed }) => passed).length, count);

/** Starts an evaluation and follows `fields` of it to the end. */
async function evaluate({ site, versionId, count, evaluationIds }, way, fields = '') {
  const send = site.graphql[way];
  const [{ evaluation }] = await send(`mutation { evaluationStart(versionId: "${versionId}") { evaluation { id } userErrors { message } } }`);
  const last = (await send(`subscription { evaluationProgress(id: "${evaluation.id}") { passed ${fields} } }`)).at(-1);
  assert.equal(last.passed, count);
  evaluationIds.push(evaluation.id);
  return last;
}

export async function evaluations(installation) {
  const sides = [await examined(installation, 5), await examined(installation, 500)];
  heading('An evaluation of 5 and of 500 scenarios');
  await reads('Listing scenarios', sides, ({ agentId }) => `{ scenarios(agentId: "${agentId}") { name messages checks { value } } }`, {
    ways: TRANSPORTS,
    check: (scenarios, { count }) => assert.equal(scenarios.length, count),
  });
  await row('An evaluation, following its counts', 'SSE', sides, (side) => evaluate(side, 'SSE'));
  await row('An evaluation, following its results', 'WebSocket', sides, async (side) =>
    allPassed((await evaluate(side, 'WebSocket', RESULTS)).results, side),
  );
  await row('`eval`', 'CLI', sides, async ({ site, agentId, count }) => expect(await site.cli(['eval', agentId]), `\n${count} passed and 0 failed`));
  await reads('Its results', sides, ({ evaluationIds: [id] }) => `{ evaluation(id: "${id}") { ${RESULTS} } }`, {
    check: ({ results }, side) => allPassed(results, side),
  });
  const comparison = ({ evaluationIds: [from, to] }) => `{ evaluationComparison(fromId: "${from}", toId: "${to}") { from { passed } to { passed } } }`;
  await reads('Comparing two', sides, comparison, {
    check: (pairs, { count }) => assert.equal(pairs.filter(({ from, to }) => from.passed && to.passed).length, count),
  });
}
