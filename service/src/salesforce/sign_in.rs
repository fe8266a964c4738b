//! The web server flow: a person signs in at the org, and comes back with a code.

use std::sync::Arc;

use ambit_entity::{AccountStatus, OAuthFlow, Time, account, sign_in};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter};
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

use super::accounts::{own, with_status};
use super::tokens::same_org;
use super::{Account, EVERYONE};
use crate::access::{Admin, Caller, Member, Source, Viewer};
use crate::{Error, FaultCode, Result, Service};

const STATE_PURPOSE: &str = "oauth state";
const STATE_SECONDS: i64 = 900;

/// It travels encrypted in the `state` parameter, so nothing is stored until the person returns.
#[derive(Serialize, Deserialize)]
struct State {
    account_id: String,
    source: Source,
    verifier: String,
    expires_at: Time,
}

/// Whose sign-in a caller makes: their own on a per-person connection, and everyone's if they are an admin.
fn signer(caller: &Arc<Caller>, account: &account::Model) -> Result<String> {
    FaultCode::Conflict.unless(
        account.flow == OAuthFlow::WebServer,
        "id",
        "This connection needs no sign-in by a person.",
    )?;
    if !account.per_person {
        return Member::<Admin>::of(caller).map(|_| EVERYONE.to_owned());
    }
    caller
        .person()
        .map(|person| person.id.clone())
        .ok_or_else(|| FaultCode::Forbidden.because("A service user is not a person."))
}

impl Service {
    /// Where the org sends people back to. It goes into the External Client App.
    pub fn callback_url(&self) -> Url {
        self.address_of("/oauth/salesforce/callback")
    }

    pub fn authorize_url(&self, member: &Member<Viewer>, account: &Account) -> Result<String> {
        signer(member.caller(), &account.row)?;
        let (mut url, verifier) = self.app(&account.row)?.0.authorize_url(self.callback_url());
        let (account_id, source) = (account.row.id.clone(), member.caller().source.clone());
        let state = State { account_id, source, verifier, expires_at: Time::now().plus_seconds(STATE_SECONDS) };
        url.query_pairs_mut().append_pair("state", &self.vault.seal(STATE_PURPOSE, &state)?);
        Ok(url.into())
    }

    /// Gives the connection's label.
    pub async fn finish_sign_in(&self, state: &str, code: String) -> Result<String> {
        let state =
            self.vault.unseal_token::<State>(STATE_PURPOSE, state).ok().filter(|state| Time::now() < state.expires_at);
        let state = state.ok_or_else(|| FaultCode::Invalid.because("This sign-in has expired. Start it again."))?;
        let member = Member::<Viewer>::of(&self.resolve(&state.source).await?)?;
        let account = self.account(&member, &state.account_id).await?;
        let user_id = signer(member.caller(), &account.row)?;
        let tokens = same_org(
            &account.row,
            self.app(&account.row)?.0.exchange_code(self.callback_url(), code, state.verifier).await?,
        )?;
        // Otherwise someone could pass their link to a colleague, and act with that colleague's rights.
        let expected = member.user().salesforce_user_id.as_ref().filter(|_| account.row.per_person);
        let is_them = expected.is_none_or(|id| tokens.access.user_id.as_ref() == Some(id));
        FaultCode::Forbidden.unless(is_them, "", "This link is for another Salesforce user.")?;
        let detail = json!({ "salesforceUserId": tokens.access.user_id });
        let tx = self.store.begin_change().await?;
        self.save_sign_in(&tx, &account.row, &user_id, &Ok(tokens)).await?;
        tx.commit_as(&member, "connection.sign_in", &account.row.id, detail).await?;
        self.forget(&account.row.id, &user_id);
        Ok(account.settings.label.clone())
    }

    pub async fn sign_out(&self, member: &Member<Viewer>, account_id: &str) -> Result<Arc<Account>> {
        let account = self.account(member, account_id).await?;
        let user_id = signer(member.caller(), &account.row)?;
        let tx = self.store.begin_change().await?;
        let row =
            sign_in::Entity::delete_by_id((account_id.to_owned(), user_id.clone())).exec_with_returning(&*tx).await?;
        let row = row.ok_or_else(|| Error::missing("sign-in"))?;
        tx.commit_as(member, "connection.sign_out", account_id, json!({})).await?;
        self.revoke_tokens(&account.row, Some(&user_id), vec![row]).await;
        self.account(member, account_id).await
    }

    /// The per-person connections, each with how the caller's own sign-in stands.
    pub async fn personal_access(&self, member: &Member<Viewer>) -> Result<Vec<(Arc<Account>, AccountStatus)>> {
        let db = &self.store.db;
        let accounts = with_status(db, own(member).filter(account::Column::PerPerson.eq(true)).all(db).await?).await?;
        let theirs = sign_in::Entity::find()
            .filter(sign_in::Column::AccountId.is_in(accounts.iter().map(|account| &account.row.id)));
        let theirs = theirs.filter(sign_in::Column::UserId.eq(&member.user().id)).all(db).await?;
        let status = |account: &Account| match theirs.iter().find(|row| row.account_id == account.row.id) {
            Some(row) => row.status,
            None if account.row.flow == OAuthFlow::JwtBearer && member.user().salesforce_username.is_some() => {
                AccountStatus::Connected
            }
            None => AccountStatus::Pending,
        };
        Ok(accounts.into_iter().map(|account| (account.clone(), status(&account))).collect())
    }
}
