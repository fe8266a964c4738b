<?xml version="1.0" encoding="UTF-8"?>
<LightningMessageChannel xmlns="http://soap.sforce.com/2006/04/metadata">
    <description>A custom action that an agent asks of the page.</description>
    <isExposed>true</isExposed>
    <lightningMessageFields>
        <description>Its name.</description>
        <fieldName>action</fieldName>
    </lightningMessageFields>
    <lightningMessageFields>
        <description>What the model wrote. Treat it as untrusted.</description>
        <fieldName>arguments</fieldName>
    </lightningMessageFields>
    <lightningMessageFields>
        <description>The record of the chat, if it has one.</description>
        <fieldName>recordId</fieldName>
    </lightningMessageFields>
    <masterLabel>Ambit Action</masterLabel>
</LightningMessageChannel>
