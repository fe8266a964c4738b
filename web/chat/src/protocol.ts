/** What the chat posts to the page that frames it. */
export type HostMessage = { agentId: string } & (
  | { type: 'ambit:action'; conversationId: string; runId: string; action: string; arguments: unknown }
  | { type: 'ambit:close' }
);
