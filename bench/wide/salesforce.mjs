import { asking } from '../stand-ins.mjs';
import { SOQL } from './installation.mjs';
import { direct } from './site.mjs';
import { heading, reads, row, TRANSPORTS, turns } from './table.mjs';

export async function org({ copy, agents }) {
  const site = await copy();
  heading('An org of 20 and of 2,000 objects, all granted');
  const sides = [agents.small, agents.wide].map((agent) => ({ site, ...agent }));
  await reads('Listing objects', sides, ({ agentId }) => `{ salesforceObjects(agentId: "${agentId}") { name } }`, { ways: TRANSPORTS });
  await row('Listing objects', 'MCP', sides, direct('salesforce_describe', {}));
  await reads('Checking a query', sides, ({ versionId }) => `{ soqlCheck(versionId: "${versionId}", soql: "${SOQL}") { allowed } }`);
  await reads("A version's problems", sides, ({ versionId }) => `{ version(id: "${versionId}") { problems { message } schemaProblems { message } } }`);
  await row('Listing tools', 'MCP', sides, ({ agentId }) => site.mcp(agentId, 'tools/list', {}));
  await row('A query with no model', 'MCP', sides, direct('salesforce_query', { soql: SOQL }));
  await turns('A turn with a query', sides, () => asking('salesforce_query', { soql: SOQL }, 'Row 9'));
}

export async function result({ copy, agents }) {
  const site = await copy();
  heading('A result of 10 and of 50,000 rows');
  const sides = [{ site, ...agents.small, proof: 'rows=10' }, { site, ...agents.deep, proof: 'rows=50000' }];
  await reads("A dataset's preview", sides, ({ versionId }) => `{ datasetPreview(versionId: "${versionId}", index: 0) { total text } }`, { ways: TRANSPORTS });
  await row('A query with no model', 'MCP', sides, direct('salesforce_query', { soql: SOQL }));
  await turns('A turn with a query', sides, () => asking('salesforce_query', { soql: SOQL }, 'Row 9'));
  const code = `import ambit\nprint('rows=%d' % len(ambit.query('${SOQL}')))`;
  await turns('A turn whose script reads every row', sides, (proof) => asking('code_run', { code }, proof), ['SSE']);
}
