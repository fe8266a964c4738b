/** The user's own sign-ins to per-person connections. */
public with sharing class AmbitAccessController {
    @AuraEnabled
    public static String connections() {
        try {
            return JSON.serialize(AmbitApi.myAccess());
        } catch (AmbitException failure) {
            throw failure.forLightning();
        }
    }

    /** Gives the address at which the user approves the connection. */
    @AuraEnabled
    public static String signIn(String accountId) {
        try {
            return (String) ((Map<String, Object>) AmbitApi.salesforceSignIn(accountId)).get('authorizeUrl');
        } catch (AmbitException failure) {
            throw failure.forLightning();
        }
    }

    @AuraEnabled
    public static void signOut(String accountId) {
        try {
            AmbitApi.salesforceSignOut(accountId);
        } catch (AmbitException failure) {
            throw failure.forLightning();
        }
    }
}
