<?xml version="1.0" encoding="UTF-8"?>
<CustomLabels xmlns="http://soap.sforce.com/2006/04/metadata">
    <labels>
        <fullName>Ambit_Summary_Agent</fullName>
        <language>en_US</language>
        <protected>false</protected>
        <shortDescription>The Id of the agent that summarises cases</shortDescription>
        <value>SUMMARY_AGENT_ID</value>
    </labels>
</CustomLabels>
