<?xml version="1.0" encoding="UTF-8"?>
<LightningComponentBundle xmlns="http://soap.sforce.com/2006/04/metadata">
    <apiVersion>62.0</apiVersion>
    <description>Your own sign-ins to per-person connections.</description>
    <isExposed>true</isExposed>
    <masterLabel>Ambit My Access</masterLabel>
    <targets>
        <target>lightning__AppPage</target>
        <target>lightning__HomePage</target>
        <target>lightning__Tab</target>
        <target>lightning__UtilityBar</target>
        <target>lightningCommunity__Page</target>
    </targets>
</LightningComponentBundle>
