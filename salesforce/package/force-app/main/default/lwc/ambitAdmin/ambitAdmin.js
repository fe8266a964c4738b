import { LightningElement } from 'lwc';
import loadAgents from '@salesforce/apex/AmbitAdminController.agents';
import loadApprovals from '@salesforce/apex/AmbitAdminController.approvals';
import checkQuery from '@salesforce/apex/AmbitAdminController.checkQuery';
import { messageOf } from 'c/ambitErrors';

const NO_PAGE = { nodes: [], pageInfo: {} };

function spendOf({ spentThisMonthUsd, monthlyLimitUsd }) {
  const spent = `$${Number(spentThisMonthUsd).toFixed(2)}`;
  return monthlyLimitUsd === null ? `${spent} this month` : `${spent} of $${monthlyLimitUsd} this month`;
}

function describeGrant({ scope, permissions, fields, rowFilter, environment, public: open }, key) {
  return {
    key,
    objects: scope.join(', '),
    verbs: permissions.join(', ').toLowerCase(),
    fields: fields?.join(', ') ?? 'All within the ceiling',
    rows: rowFilter ?? 'All',
    where: [environment ?? 'Every environment', open && 'visitors too'].filter(Boolean).join(', '),
  };
}

/** Asks for the page after `shown`, and gives both as one. */
async function extend(load, shown) {
  const { nodes, pageInfo } = JSON.parse(await load({ after: shown.pageInfo.endCursor ?? null }));
  return { nodes: [...shown.nodes, ...nodes], pageInfo };
}

export default class AmbitAdmin extends LightningElement {
  agentPage = NO_PAGE;
  approvalPage = NO_PAGE;
  query = { versionId: '', soql: '', recordId: '' };
  verdict;
  busy = false;
  error;

  connectedCallback() {
    this.handleRefresh();
  }

  get agents() {
    return this.agentPage.nodes.map((agent) => {
      const version = agent.deployedVersion ?? agent.latestVersion;
      const grants = version.grants.filter(({ enabled }) => enabled).map(describeGrant);
      return {
        ...agent,
        spend: spendOf(agent),
        version: `Version ${version.number}, ${version.status.toLowerCase()}`,
        unbounded: version.tools.includes('SALESFORCE_SYSTEM'),
        problems: version.problems.map(({ message }, key) => ({ key, message })),
        grants: grants.length ? grants : undefined,
      };
    });
  }

  get versions() {
    return this.agentPage.nodes.flatMap(({ name, deployedVersion, latestVersion }) =>
      [deployedVersion, latestVersion.id !== deployedVersion?.id && latestVersion]
        .filter(Boolean)
        .map(({ id, number, status }) => ({
          value: id,
          label: `${name}, version ${number} (${status.toLowerCase()})`,
        })),
    );
  }

  get noAgents() {
    return this.agentPage !== NO_PAGE && !this.agentPage.nodes.length;
  }

  get noApprovals() {
    return this.approvalPage !== NO_PAGE && !this.approvalPage.nodes.length;
  }

  get cannotCheck() {
    return this.busy || !this.query.versionId || !this.query.soql.trim();
  }

  handleRefresh() {
    this.attempt(() =>
      Promise.all([
        extend(loadAgents, NO_PAGE).then((page) => (this.agentPage = page)),
        extend(loadApprovals, NO_PAGE).then((page) => (this.approvalPage = page)),
      ]),
    );
  }

  handleMoreAgents() {
    this.attempt(async () => (this.agentPage = await extend(loadAgents, this.agentPage)));
  }

  handleMoreApprovals() {
    this.attempt(async () => (this.approvalPage = await extend(loadApprovals, this.approvalPage)));
  }

  handleDecided({ detail }) {
    this.approvalPage = {
      ...this.approvalPage,
      nodes: this.approvalPage.nodes.filter(({ id }) => id !== detail.approvalId),
    };
  }

  handleQuery({ target }) {
    this.query = { ...this.query, [target.name]: target.value };
    this.verdict = undefined;
  }

  handleCheck() {
    const { query } = this;
    this.attempt(async () => {
      const verdict = JSON.parse(await checkQuery(query));
      if (query === this.query) this.verdict = verdict;
    });
  }

  async attempt(work) {
    this.busy = true;
    this.error = undefined;
    try {
      await work();
    } catch (error) {
      this.error = messageOf(error);
    }
    this.busy = false;
  }
}
