// Every operation that the browser sends. The repository's tests send each of them to the real server.

const MESSAGE = 'id author text attachments createdAt';
const FILE = 'id name size kind downloadPath draftText createdAt';
const RUN = `id status error rating createdAt endedAt toolCalls { id tool outcome }
  sources { fileName page } pendingApprovals { id }`;

const EVENT = `__typename cursor runId
  ... on TextDelta { text }
  ... on MessageAdded { message { ${MESSAGE} } }
  ... on ToolStarted { call { id tool outcome } }
  ... on ToolFinished { call { id tool outcome } }
  ... on ActionRequested { action arguments }
  ... on SecretRequested { name description }
  ... on FileAdded { file { ${FILE} } }
  ... on RunEnded { run { ${RUN} } }`;

export const SNAPSHOT = `query Snapshot($conversationId: ID!) { conversation(id: $conversationId) {
  handover
  runs(first: 25) { nodes { ${RUN} } }
  messages(first: 50, reverse: true) { nodes { ${MESSAGE} } pageInfo { hasNextPage endCursor } }
  files { ${FILE} }
} }`;

export const EARLIER = `query Earlier($conversationId: ID!, $after: String) { conversation(id: $conversationId) {
  messages(first: 50, reverse: true, after: $after) { nodes { ${MESSAGE} } pageInfo { hasNextPage endCursor } }
} }`;

export const EVENTS = `subscription Events($conversationId: ID!, $after: String) {
  conversationEvents(conversationId: $conversationId, after: $after) { ${EVENT} }
}`;

export const RUN_REQUESTS = `subscription RunRequests($runId: ID!) { runEvents(runId: $runId) {
  __typename runId
  ... on ActionRequested { action arguments }
  ... on SecretRequested { name description }
} }`;

export const SEND = `mutation Send($conversationId: ID!, $text: String!, $key: String, $attachments: [Upload!]) {
  messageSend(conversationId: $conversationId, text: $text, idempotencyKey: $key, attachments: $attachments) {
    run { ${RUN} } userErrors { message }
  }
}`;

export const CANCEL = `mutation Cancel($runId: ID!) { runCancel(id: $runId) { userErrors { message } } }`;

export const RATE = `mutation Rate($runId: ID!, $rating: Rating, $comment: String) {
  replyRate(runId: $runId, rating: $rating, comment: $comment) { run { ${RUN} } userErrors { message } }
}`;

export const SAVE_DRAFT = `mutation SaveDraft($id: ID!, $text: String!) {
  draftUpdate(id: $id, text: $text) { file { ${FILE} } userErrors { message } }
}`;

export const PROVIDE_SECRET = `mutation ProvideSecret($conversationId: ID!, $name: String!, $value: String!) {
  secretProvide(conversationId: $conversationId, name: $name, value: $value) { run { ${RUN} } userErrors { message } }
}`;
