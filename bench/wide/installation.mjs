// One installation is made through the API, and each part works on copies of it.

import { execFile } from 'node:child_process';
import { appendFileSync, cpSync, mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { command, signIn } from '../adapters/ambit.mjs';
import { newFolder, start } from '../stage.mjs';
import { startModel, startOrg } from '../stand-ins.mjs';
import { converse, interfaces } from './site.mjs';

const SEED = fileURLToPath(new URL('../seed.py', import.meta.url));
export const SOQL = 'SELECT Id, Name, Field0__c FROM Thing0__c';

async function deploy(api, name, patch, org) {
  const agent = await api.create(name);
  const grants = [];
  for (let at = 0; at < org?.names.length; at += 100) grants.push({ scope: org.names.slice(at, at + 100), permissions: ['READ'] });
  if (org) {
    const input = { label: name, flow: 'CLIENT_CREDENTIALS', loginUrl: org.url, clientId: 'a', clientSecret: 'b', ceiling: grants };
    const { account } = await api.call(
      'mutation ($input: SalesforceConnectionInput!) { salesforceConnectionCreate(input: $input) { account { id } userErrors { message } } }',
      { input },
    );
    await api.call(`mutation { integrationAdd(agentId: "${agent.agentId}", accountId: "${account.id}") { userErrors { message } } }`);
  }
  await api.update(agent.versionId, { profile: 'You are a support agent.', grants, ...patch });
  await api.deploy(agent.versionId);
  return agent;
}

export async function install() {
  const root = newFolder('wide');
  const model = await startModel();
  const orgs = { small: await startOrg(20, 10), wide: await startOrg(2000, 10), deep: await startOrg(20, 50_000) };

  async function serve(dir) {
    const server = await start(dir, 'server', (port) => {
      const described = command({ port, dir, modelUrl: `${model.url}/v1` });
      const allow = JSON.stringify(Object.values(orgs).map(({ address }) => address));
      appendFileSync(join(dir, 'ambit.toml'), `[outbound]\nallow = ${allow}\n`);
      return described;
    });
    return { ...server, dir };
  }

  mkdirSync(join(root, 'first'));
  const first = await serve(join(root, 'first'));
  const api = signIn(first);
  const plain = await deploy(api, 'Plain', {});
  const tools = ['SALESFORCE_DATA', 'SALESFORCE_DESCRIBE', 'CODE'];
  const connected = { tools, autonomy: 'FULL_AUTO', datasets: [{ source: SOQL, description: 'Things' }] };
  const agents = {};
  for (const [name, org] of Object.entries(orgs)) agents[name] = await deploy(api, name, connected, org);
  const origin = interfaces(first, api.headers);
  const pattern = await converse(origin, plain.agentId);
  await origin.stop();

  const sites = [];
  return {
    /** An agent with no tools, and the id of its one conversation. */
    plain,
    pattern,
    /** An agent for each org. */
    agents,
    /** Serves a copy. With `what`, seed.py first grows it to `count` runs or messages. */
    async copy(what, count) {
      const dir = mkdtempSync(join(root, 'copy-'));
      cpSync(first.dir, dir, { recursive: true });
      if (what) await promisify(execFile)('python3', [SEED, join(dir, 'ambit-data/ambit.db'), what, String(count)]);
      sites.push(interfaces(await serve(dir), api.headers));
      return sites.at(-1);
    },
    async removeCopies() {
      for (const site of sites.splice(0)) {
        await site.stop();
        rmSync(site.dir, { recursive: true });
      }
    },
    remove() {
      for (const standIn of [model, ...Object.values(orgs)]) standIn.stop();
      rmSync(root, { recursive: true });
    },
  };
}
