/** Every GraphQL operation that the Apex sends. Each has its body in AmbitFixtures.json, under its method's name. */
public inherited sharing class AmbitApi {
    public static Object conversationStart(String agentId, String groupKey, Object hostContext, Boolean fresh) {
        return AmbitClient.graphql(
            'mutation ($agentId: ID!, $groupKey: String, $hostContext: JSON, $fresh: Boolean!) { ' +
                'conversationStart(input: { agentId: $agentId, groupKey: $groupKey, hostContext: $hostContext, fresh: $fresh }) { ' +
                'conversation { id agent { chatWindow { title nickname language welcomeMessage disclaimer ' +
                'suggestedPrompts allowAttachments } } } token tokenExpiresAt userErrors { message } } }',
            new Map<String, Object>{ 'agentId' => agentId, 'groupKey' => groupKey, 'hostContext' => hostContext, 'fresh' => fresh }
        );
    }

    public static Object conversationTokenRenew(String conversationId) {
        return AmbitClient.graphql(
            'mutation ($conversationId: ID!) { conversationTokenRenew(conversationId: $conversationId) { ' +
                'conversation { hostContext } token tokenExpiresAt userErrors { message } } }',
            new Map<String, Object>{ 'conversationId' => conversationId }
        );
    }

    public static Object runApprovals(String runId) {
        return AmbitClient.graphql(
            'query ($runId: ID!) { run(id: $runId) { pendingApprovals { id why risk expiresAt viewerCanDecide ' +
                'call { tool arguments } changes { object verb recordId before after } } } }',
            new Map<String, Object>{ 'runId' => runId }
        );
    }

    public static Object pendingApprovals(String after) {
        return AmbitClient.graphql(
            'query ($after: String) { pendingApprovals(first: 25, after: $after) { nodes { ' +
                'id why risk expiresAt viewerCanDecide agent { name } call { tool arguments } ' +
                'changes { object verb recordId before after } } pageInfo { hasNextPage endCursor } } }',
            new Map<String, Object>{ 'after' => after }
        );
    }

    public static Object approvalDecide(String approvalId, Boolean approve, String reason) {
        return AmbitClient.graphql(
            'mutation ($approvalId: ID!, $approve: Boolean!, $reason: String) { ' +
                'approvalDecide(id: $approvalId, approve: $approve, reason: $reason) { run { id } userErrors { message } } }',
            new Map<String, Object>{ 'approvalId' => approvalId, 'approve' => approve, 'reason' => reason }
        );
    }

    public static Object agents(String after) {
        return AmbitClient.graphql(
            'query ($after: String) { agents(first: 25, after: $after, orderBy: NAME) { nodes { ' +
                'id name status spentThisMonthUsd monthlyLimitUsd deployedVersion { ...Bounds } latestVersion { ...Bounds } } ' +
                'pageInfo { hasNextPage endCursor } } } ' +
                'fragment Bounds on Version { id number status tools problems { message } ' +
                'grants { scope permissions fields rowFilter environment public enabled } }',
            new Map<String, Object>{ 'after' => after }
        );
    }

    public static Object soqlCheck(String versionId, String soql, Object hostContext) {
        return AmbitClient.graphql(
            'query ($versionId: ID!, $soql: String!, $hostContext: JSON) { ' +
                'soqlCheck(versionId: $versionId, soql: $soql, hostContext: $hostContext) { allowed soql refusal message } }',
            new Map<String, Object>{ 'versionId' => versionId, 'soql' => soql, 'hostContext' => hostContext }
        );
    }

    public static Object myAccess() {
        return AmbitClient.graphql('{ myAccess { accountId label flow status } }', new Map<String, Object>{});
    }

    public static Object salesforceSignIn(String accountId) {
        return AmbitClient.graphql(
            'mutation ($accountId: ID!) { salesforceSignIn(accountId: $accountId) { authorizeUrl userErrors { message } } }',
            new Map<String, Object>{ 'accountId' => accountId }
        );
    }

    public static Object salesforceSignOut(String accountId) {
        return AmbitClient.graphql(
            'mutation ($accountId: ID!) { salesforceSignOut(accountId: $accountId) { userErrors { message } } }',
            new Map<String, Object>{ 'accountId' => accountId }
        );
    }
}
