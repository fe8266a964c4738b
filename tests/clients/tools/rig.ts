// A server, and a model that makes whichever tool calls a test plans for it.

import { mkdir, mkdtemp, rm, symlink } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { TestContext } from 'node:test';
import { CACHE, call, createAgent, eventually, type Prompt, type Server, startModel, startServer } from '../support';

export type Step = [tool: string, arguments: object];

export interface StoredFile {
  id: string;
  name: string;
  kind: string;
  downloadPath: string;
  draftText: string | null;
}

export interface Run {
  id: string;
  status: string;
  error: string | null;
  reply: string | null;
  conversation: { id: string };
  toolCalls: { tool: string; arguments: unknown; outcome: string | null; result: string }[];
  pendingApprovals: { id: string; risk: string }[];
  files: StoredFile[];
}

export interface Agent {
  agentId: string;
  versionId: string;
}

/** Where a message goes: to a new conversation with an agent, or to the conversation of an earlier run. */
type Target = Agent | Run;

const RUN = `id status error reply conversation { id } toolCalls { tool arguments outcome result }
  pendingApprovals { id risk } files { id name kind downloadPath draftText }`;

export const outcomes = (run: Run) => run.toolCalls.map(({ outcome }) => outcome);
export const results = (run: Run) => run.toolCalls.map(({ result }) => result).join('\n');
export const python = (code: string): Step => ['code_run', { code }];

/** Python packages are kept between tests, since pandas takes longer to install than all of them take to run. */
async function newDataDir() {
  const [dir, packages] = [await mkdtemp(join(tmpdir(), 'ambit-data-')), join(CACHE, 'script-packages')];
  await mkdir(packages, { recursive: true });
  await symlink(packages, join(dir, 'python'));
  return dir;
}

export async function startRig(t: TestContext, settings = '', variables: Record<string, string> = {}) {
  // A plan stays out of the message, where its addresses would count as the person's own.
  const plans: Step[][] = [];
  const prompts: Prompt[] = [];
  const model = await startModel((prompt) => {
    prompts.push(prompt);
    const step = plans[Number(/Do job (\d+)\./.exec(prompt.said)?.[1])]?.[prompt.results.length];
    return [step ? { tool: step[0], arguments: step[1] } : 'Done.'];
  });
  t.after(model.stop);
  const dataDir = await newDataDir();
  const server = await startServer(`${settings}\n${model.settings}`, { variables, dataDir });
  t.after(() => server.stop().then(() => rm(dataDir, { recursive: true, force: true, maxRetries: 3 })));

  /** `field` names its variables, as in `agentPause(id: $id)`, and `types` declares them. */
  const mutate = <T>(types: string, field: string, variables: Record<string, unknown>, selection = '') =>
    call<T>(server, `mutation (${types}) { ${field} { ${selection} userErrors { field message } } }`, variables);

  /** The message that makes the model take these steps, one after another. */
  const plan = (...steps: Step[]) => `Do job ${plans.push(steps) - 1}.`;

  /** Waits until a run has ended, or needs an approval. */
  const settled = (id: string, caller: Server = server) =>
    eventually('the run', async () => {
      const run = await call<Run>(caller, `query ($id: ID!) { run(id: $id) { ${RUN} } }`, { id });
      return ['QUEUED', 'RUNNING'].includes(run.status) ? undefined : run;
    });

  async function say(
    target: Target,
    text: string,
    { caller = server as Server, file = undefined as File | undefined } = {},
  ) {
    const start =
      'mutation ($id: ID!) { conversationStart(input: {agentId: $id}) { conversation { id } userErrors { message } } }';
    const { conversation } = 'conversation' in target ? target : await call<Run>(caller, start, { id: target.agentId });
    const { run } = await call<{ run: Run }>(
      caller,
      `mutation ($id: ID!, $text: String! ${file ? '$file: Upload!' : ''}) {
        messageSend(conversationId: $id, text: $text ${file ? 'attachments: [$file]' : ''}) {
          run { id }
          userErrors { message }
        }
      }`,
      { id: conversation.id, text, file },
    );
    return settled(run.id, caller);
  }

  /** `prepare` works on the draft. */
  async function deploy(patch: object, prepare?: (agent: Agent) => Promise<unknown>): Promise<Agent> {
    const agent = await createAgent(server, 'Analyst');
    const id = agent.versionId;
    await mutate('$id: ID!, $patch: VersionPatch!', 'versionUpdate(id: $id, patch: $patch)', { id, patch });
    await prepare?.(agent);
    await mutate('$id: ID!', 'versionDeploy(id: $id)', { id });
    return agent;
  }

  async function decide(run: Run, approve: boolean) {
    const [{ id }] = run.pendingApprovals;
    await mutate('$id: ID!, $approve: Boolean!', 'approvalDecide(id: $id, approve: $approve)', { id, approve });
    return eventually('the run to go on', async () => {
      const later = await settled(run.id);
      return later.status === 'WAITING' && later.pendingApprovals.length === 0 ? undefined : later;
    });
  }

  const setSecret = ({ versionId: id }: Agent, name: string, value: string) =>
    mutate('$id: ID!, $name: String!, $value: String!', 'secretSet(versionId: $id, name: $name, value: $value)', {
      id,
      name,
      value,
    });

  async function problems({ versionId: id }: Agent) {
    const query = 'query ($id: ID!) { version(id: $id) { problems { code } } }';
    return (await call<{ problems: { code: string }[] }>(server, query, { id })).problems.map(({ code }) => code);
  }

  const work = (target: Target, ...steps: Step[]) => say(target, plan(...steps));
  const offered = () => prompts[prompts.length - 1].tools;
  return { server, prompts, offered, mutate, plan, say, work, settled, deploy, decide, setSecret, problems };
}

export type Rig = Awaited<ReturnType<typeof startRig>>;
