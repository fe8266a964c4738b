/**
 * The checks that a host owes the server. Row filters and memory trust the record and group that Apex names, and
 * a browser can send Apex anything.
 */
public with sharing class AmbitRecords {
    /** Gives the Id in its 18-character form, if the running user can read that record. */
    public static Id requireReadable(String recordId) {
        Id parsed;
        try {
            parsed = Id.valueOf(recordId);
        } catch (StringException cause) {
            throw unreadable();
        }
        read(parsed, 'Id');
        return parsed;
    }

    /** The host context for a record that the user can read, or null where there is no record. */
    public static Map<String, Object> hostContext(String recordId) {
        if (String.isBlank(recordId)) {
            return null;
        }
        return new Map<String, Object>{ 'sfdc_record_id' => requireReadable(recordId) };
    }

    /**
     * The Id in a record's Id field or in one of its lookups, which the user must also be able to read. A text
     * field would let anyone who can edit it open another group's memory.
     */
    public static String groupKey(String recordId, String fieldName) {
        if (String.isBlank(recordId) || String.isBlank(fieldName)) {
            return null;
        }
        Id parsed = requireReadable(recordId);
        Schema.SObjectField token = parsed.getSObjectType().getDescribe().fields.getMap().get(fieldName.trim());
        Schema.DescribeFieldResult field = token?.getDescribe();
        if (field == null || (field.getType() != Schema.DisplayType.ID && field.getType() != Schema.DisplayType.REFERENCE)) {
            throw new AmbitException('The group key field must be Id or a lookup of this record.');
        }
        String key = (String) read(parsed, field.getName()).get(field.getName());
        return key == null ? null : String.valueOf(requireReadable(key));
    }

    private static SObject read(Id recordId, String describedField) {
        List<SObject> found;
        try {
            String objectName = recordId.getSObjectType().getDescribe().getName();
            found = Database.queryWithBinds(
                'SELECT ' + describedField + ' FROM ' + objectName + ' WHERE Id = :recordId LIMIT 1',
                new Map<String, Object>{ 'recordId' => recordId },
                AccessLevel.USER_MODE
            );
        } catch (QueryException cause) {
            throw unreadable();
        } catch (SObjectException cause) {
            throw unreadable();
        }
        if (found.isEmpty()) {
            throw unreadable();
        }
        return found[0];
    }

    private static AmbitException unreadable() {
        return new AmbitException('This record does not exist, or you cannot read it.');
    }
}
