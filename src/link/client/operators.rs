//! Makes the config of a new operator.

use towline_model::{OperatorName, OperatorRole};

use super::address::HubAddress;
use super::calls::call;
use super::error::ClientError;
use crate::trust::{OperatorConfig, PrivateKey};
use crate::wire::v1::CreateOperatorRequest;

impl HubAddress {
    /// Registers an operator and returns the only copy of its config. The private key is made
    /// here, and the hub sees only a signing request.
    pub async fn create_operator(
        &self,
        name: &OperatorName,
        role: OperatorRole,
    ) -> Result<OperatorConfig, ClientError> {
        let key = PrivateKey::generate()?;
        let request = CreateOperatorRequest {
            name: name.to_string(),
            role: role.to_string(),
            signing_request: key.signing_request()?.into(),
        };
        let mut client = self.connect().await?;
        let created = call(client.admin().create_operator(request)).await?;

        // The caller's own config may have an address of the hub that the hub does not advertise.
        let mut urls = created.hub_urls.clone();
        for url in self.configured_urls()? {
            let url = url.to_string();
            if !created.hub_urls.contains(&url) {
                urls.push(url);
            }
        }

        let config = OperatorConfig::new(urls, created.ca_pem, created.certificate_pem, key);
        Ok(config)
    }
}
