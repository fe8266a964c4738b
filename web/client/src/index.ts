export { AmbitError, Client, type ClientOptions, type Operation, type StreamOptions } from './client';
export { Chat, type ChatOptions, type ChatSession, newKey, type SendOptions } from './chat';
export type * from './generated';
export * as operations from './generated';
