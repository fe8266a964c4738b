/** What the admin's component reads, as JSON text. The user's role in Ambit decides what comes back. */
public with sharing class AmbitAdminController {
    @AuraEnabled
    public static String agents(String after) {
        try {
            return JSON.serialize(AmbitApi.agents(after));
        } catch (AmbitException failure) {
            throw failure.forLightning();
        }
    }

    /** Asks the gate about a query, without running it. */
    @AuraEnabled
    public static String checkQuery(String versionId, String soql, String recordId) {
        try {
            return JSON.serialize(AmbitApi.soqlCheck(versionId, soql, AmbitRecords.hostContext(recordId)));
        } catch (AmbitException failure) {
            throw failure.forLightning();
        }
    }

    @AuraEnabled
    public static String approvals(String after) {
        try {
            return JSON.serialize(AmbitApi.pendingApprovals(after));
        } catch (AmbitException failure) {
            throw failure.forLightning();
        }
    }
}
