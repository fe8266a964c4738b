/** What the chat does as the user. Results are JSON text, because Lightning drops the nulls of a map. */
public with sharing class AmbitChatController {
    /** Gives the browser a token for one conversation, about a record that the user can read. */
    @AuraEnabled
    public static String start(String agentId, String recordId, String groupKeyField, Boolean fresh) {
        try {
            Map<String, Object> hostContext = AmbitRecords.hostContext(recordId);
            String groupKey = AmbitRecords.groupKey(recordId, groupKeyField);
            return JSON.serialize(AmbitApi.conversationStart(agentId, groupKey, hostContext, fresh == true));
        } catch (AmbitException failure) {
            throw failure.forLightning();
        }
    }

    /** Gives a new token, even after the last has expired, while the user can still read the record. */
    @AuraEnabled
    public static String renew(String conversationId) {
        try {
            Map<String, Object> renewed = (Map<String, Object>) AmbitApi.conversationTokenRenew(conversationId);
            Map<String, Object> conversation = (Map<String, Object>) renewed.get('conversation');
            String recordId = (String) ((Map<String, Object>) conversation.get('hostContext'))?.get('sfdc_record_id');
            if (recordId != null) {
                AmbitRecords.requireReadable(recordId);
            }
            return JSON.serialize(renewed);
        } catch (AmbitException failure) {
            throw failure.forLightning();
        }
    }

    /** Asked as the user, since a conversation token can never decide. */
    @AuraEnabled
    public static String approvals(String runId) {
        try {
            return JSON.serialize(AmbitApi.runApprovals(runId));
        } catch (AmbitException failure) {
            throw failure.forLightning();
        }
    }

    @AuraEnabled
    public static void decide(String approvalId, Boolean approve, String reason) {
        try {
            AmbitApi.approvalDecide(approvalId, approve == true, String.isBlank(reason) ? null : reason);
        } catch (AmbitException failure) {
            throw failure.forLightning();
        }
    }
}
