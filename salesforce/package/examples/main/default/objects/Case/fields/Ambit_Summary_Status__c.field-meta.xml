<?xml version="1.0" encoding="UTF-8"?>
<CustomField xmlns="http://soap.sforce.com/2006/04/metadata">
    <fullName>Ambit_Summary_Status__c</fullName>
    <inlineHelpText>Set it to Requested for a new summary.</inlineHelpText>
    <label>Summary Status</label>
    <type>Picklist</type>
    <valueSet>
        <restricted>true</restricted>
        <valueSetDefinition>
            <sorted>false</sorted>
            <value>
                <default>true</default>
                <fullName>Requested</fullName>
                <label>Requested</label>
            </value>
            <value>
                <default>false</default>
                <fullName>Done</fullName>
                <label>Done</label>
            </value>
            <value>
                <default>false</default>
                <fullName>Failed</fullName>
                <label>Failed</label>
            </value>
        </valueSetDefinition>
    </valueSet>
</CustomField>
