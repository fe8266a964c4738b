<?xml version="1.0" encoding="UTF-8"?>
<LightningComponentBundle xmlns="http://soap.sforce.com/2006/04/metadata">
    <apiVersion>62.0</apiVersion>
    <description>A chat with an agent about the record on the page.</description>
    <isExposed>true</isExposed>
    <masterLabel>Ambit Chat</masterLabel>
    <targets>
        <target>lightning__AppPage</target>
        <target>lightning__FlowScreen</target>
        <target>lightning__HomePage</target>
        <target>lightning__RecordPage</target>
        <target>lightning__UtilityBar</target>
        <target>lightningCommunity__Default</target>
        <target>lightningCommunity__Page</target>
    </targets>
    <targetConfigs>
        <targetConfig targets="lightning__AppPage,lightning__HomePage,lightning__RecordPage,lightning__UtilityBar">
            <property name="agentId" type="String" label="Agent Id" required="true"/>
            <property name="groupKeyField" type="String" label="Group Key Field" description="Id, or a lookup such as AccountId. Chats with the same value share a memory."/>
            <property name="height" type="Integer" label="Height in Pixels" default="480"/>
        </targetConfig>
        <targetConfig targets="lightningCommunity__Default">
            <property name="agentId" type="String" label="Agent Id" required="true"/>
            <property name="groupKeyField" type="String" label="Group Key Field" description="Id, or a lookup such as AccountId. Chats with the same value share a memory."/>
            <property name="height" type="Integer" label="Height in Pixels" default="480"/>
            <property name="recordId" type="String" label="Record Id" default="{!recordId}"/>
        </targetConfig>
        <targetConfig targets="lightning__FlowScreen">
            <property name="agentId" type="String" label="Agent Id" required="true" role="inputOnly"/>
            <property name="groupKeyField" type="String" label="Group Key Field" role="inputOnly" description="Id, or a lookup such as AccountId. Chats with the same value share a memory."/>
            <property name="height" type="Integer" label="Height in Pixels" default="480" role="inputOnly"/>
            <property name="recordId" type="String" label="Record Id" role="inputOnly"/>
            <property name="conversationId" type="String" label="Conversation Id" role="outputOnly"/>
            <property name="lastReply" type="String" label="Last Reply" role="outputOnly"/>
            <property name="lastAction" type="String" label="Last Action" role="outputOnly"/>
            <property name="lastActionArguments" type="String" label="Last Action Arguments" role="outputOnly"/>
        </targetConfig>
    </targetConfigs>
</LightningComponentBundle>
