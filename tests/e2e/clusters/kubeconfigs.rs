//! Tests of the forms that a kubeconfig can have. kubectl judges each of them too.

use std::process::Command;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair};
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    CertificateParams, DnType, Issuer, KeyPair, PKCS_ECDSA_P256_SHA256, PKCS_RSA_SHA256, SigningKey,
};

use super::*;

/// Reads one of the files that the rig keeps beside the kubeconfig.
fn read_rig_file(cluster: &Cluster, name: &str) -> String {
    std::fs::read_to_string(cluster.kubeconfig.with_file_name(name)).unwrap()
}

fn to_pem(label: &str, der: &[u8]) -> String {
    pem::encode(&pem::Pem::new(label, der))
}

/// Splits a DER sequence into the encodings of its elements.
fn elements(sequence: &[u8]) -> Vec<Vec<u8>> {
    let parsed = yasna::parse_der(sequence, |reader| {
        reader.collect_sequence_of(|element| element.read_der())
    });
    parsed.unwrap()
}

/// The CA of a cluster from the rig. The API server trusts it for clients.
struct ClusterAuthority {
    certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

impl ClusterAuthority {
    fn of(cluster: &Cluster) -> Self {
        let certificate = read_rig_file(cluster, "ca.crt");
        let key = KeyPair::from_pem(&read_rig_file(cluster, "ca.key")).unwrap();
        let issuer = Issuer::from_ca_cert_pem(&certificate, key).unwrap();
        Self {
            certificate,
            issuer,
        }
    }

    /// Issues an administrator's certificate of X.509 version 3.
    fn issue(&self, key: &KeyPair) -> String {
        let mut params = CertificateParams::default();
        let name = &mut params.distinguished_name;
        name.push(DnType::OrganizationName, "system:masters");
        params.signed_by(key, &self.issuer).unwrap().pem()
    }

    /// Signs one of this CA's certificates anew without a version or extensions, as version 1.
    fn to_version_1(&self, certificate: &str) -> String {
        let parts = elements(pem::parse(certificate).unwrap().contents());
        let from_serial_to_key = &elements(&parts[0])[1..7];
        let content = yasna::construct_der(|writer| {
            writer.write_sequence(|fields| {
                for field in from_serial_to_key {
                    fields.next().write_der(field);
                }
            });
        });
        let signature = self.issuer.key().sign(&content).unwrap();
        let der = yasna::construct_der(|writer| {
            writer.write_sequence(|fields| {
                fields.next().write_der(&content);
                fields.next().write_der(&parts[1]);
                fields
                    .next()
                    .write_bitvec_bytes(&signature, 8 * signature.len());
            });
        });

        let (_, parsed) = x509_parser::parse_x509_certificate(&der).unwrap();
        assert_eq!(parsed.version(), x509_parser::x509::X509Version::V1);
        to_pem("CERTIFICATE", &der)
    }
}

fn to_pkcs1(rsa_key: &KeyPair) -> String {
    let wrapped = &elements(rsa_key.serialized_der())[2];
    let der = yasna::parse_der(wrapped, |reader| reader.read_bytes());
    to_pem("RSA PRIVATE KEY", &der.unwrap())
}

/// Writes the key as `openssl ecparam -genkey` does, which is after the name of its curve.
fn to_sec1(key: &KeyPair) -> String {
    let algorithm = &elements(key.serialized_der())[1];
    let curve = &elements(algorithm)[1];
    let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, key.serialized_der());
    let der = key.unwrap().private_key().as_der().unwrap();
    to_pem("EC PARAMETERS", curve) + &to_pem("EC PRIVATE KEY", der.as_ref())
}

fn user_with(certificate: &str, key: &str) -> Value {
    json!({
        "client-certificate-data": BASE64_STANDARD.encode(certificate),
        "client-key-data": BASE64_STANDARD.encode(key),
    })
}

fn trusting(certificate: &str) -> Value {
    let data = BASE64_STANDARD.encode(certificate);
    json!({"certificate-authority": "", "certificate-authority-data": data})
}

fn kubectl_accepts(kubeconfig: &NamedTempFile) -> bool {
    let mut command = Command::new("kubectl");
    command
        .args(["get", "--raw", "/api/v1/namespaces/default"])
        .env("KUBECONFIG", kubeconfig.path());
    run(&mut command, b"").code == Some(0)
}

#[test]
fn a_kubeconfig_works_if_it_does_for_kubectl_even_with_certificates_of_version_1() {
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    let cluster = site.cluster;
    let authority = ClusterAuthority::of(cluster);

    // As in MicroK8s, the key is RSA and the certificate is of version 1. So is the CA's here.
    let rsa_key = KeyPair::generate_for(&PKCS_RSA_SHA256).unwrap();
    let old_certificate = authority.to_version_1(&authority.issue(&rsa_key));
    let old_user = user_with(&old_certificate, &to_pkcs1(&rsa_key));
    let old_authority = trusting(&authority.to_version_1(&authority.certificate));
    let kubeconfig = edited_kubeconfig(cluster, &old_authority, &old_user);
    let mut command = site.agent_command_with_kubeconfig(&hub.url(), kubeconfig.path());
    let _agent = Daemon::start(command.arg("--allow-tunnel"));
    hub.apply_until_healthy(&site.app_profile("web", "1.0.0", &json!({})));
    hub.run("connect edge -- kubectl get --raw /version").ok();

    let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap();
    let certificate = authority.issue(&key);
    let user = user_with(&certificate, &to_sec1(&key));
    let key_file = NamedTempFile::new().unwrap();
    std::fs::write(
        &key_file,
        key.serialize_pem() + &authority.to_version_1(&certificate),
    )
    .unwrap();
    let in_one_file = json!({"client-certificate": key_file.path(), "client-key": key_file.path()});
    let plugin_output = json!({
        "apiVersion": "client.authentication.k8s.io/v1beta1",
        "kind": "ExecCredential",
        "status": {"clientCertificateData": certificate, "clientKeyData": key.serialize_pem()},
    });
    let plugin = json!({"exec": {
        "apiVersion": plugin_output["apiVersion"],
        "command": "printf",
        "args": ["%s", plugin_output.to_string()],
    }});
    let mut wrapped = BASE64_STANDARD.encode(&authority.certificate);
    wrapped.insert(76, '\n');
    let wrapped = json!({"certificate-authority": "", "certificate-authority-data": wrapped});

    let api = api_address(cluster);
    let forwarder = TcpProxy::to(api);
    let renamed = json!({"server": forwarder.url(), "tls-server-name": "127.0.0.1"});
    let pinned = trusting(&read_rig_file(cluster, "server.crt"));
    let unchecked = json!({"certificate-authority": "", "insecure-skip-tls-verify": true});
    let plain = json!({});
    for (case, server_fields, user) in [
        ("version 1", &old_authority, &old_user),
        ("a SEC1 key", &plain, &user),
        ("key and certificate in one file", &plain, &in_one_file),
        ("a credential plugin", &plain, &plugin),
        ("wrapped base64", &wrapped, &user),
        ("another name", &renamed, &old_user),
        ("an empty name", &json!({"tls-server-name": ""}), &user),
        ("the server's certificate as the CA", &pinned, &user),
        ("no check of the server", &unchecked, &old_user),
    ] {
        let kubeconfig = edited_kubeconfig(cluster, server_fields, user);
        assert!(kubectl_accepts(&kubeconfig), "{case}");
        let outcome = status_with(&site, &kubeconfig, &[]);
        assert_eq!(outcome.code, Some(0), "{case}: {outcome:?}");
    }

    // Version 1 opens no door: the server's issuer and name, and the key, are still checked.
    let (_, other_authority) = TcpProxy::terminating_for(api);
    let misnamed = json!({"server": forwarder.url()});
    let mismatched = user_with(&old_certificate, &key.serialize_pem());
    for (server_fields, user, error) in [
        (trusting(&other_authority), &old_user, "UnknownIssuer"),
        (
            merged(&old_authority, &misnamed),
            &old_user,
            "not valid for name",
        ),
        (merged(&pinned, &misnamed), &old_user, "not valid for name"),
        (
            plain,
            &mismatched,
            "does not belong to the client-certificate",
        ),
        (trusting("no PEM"), &old_user, "not a certificate in PEM"),
    ] {
        let kubeconfig = edited_kubeconfig(cluster, &server_fields, user);
        assert!(!kubectl_accepts(&kubeconfig), "{error}");
        status_with(&site, &kubeconfig, &[]).fails(1, error);
    }

    // A server may have a path, as Rancher's do. `kubectl proxy` serves the API under one.
    let address = unique_address();
    let mut command = cluster.command("kubectl", "default");
    command
        .args([
            "proxy",
            "--api-prefix=/k8s/clusters/c-1/",
            "--accept-hosts=^127",
        ])
        .arg(format!("--address={}", address.ip()))
        .arg(format!("--port={}", address.port()));
    let gateway = Daemon::start(&mut command);
    gateway.await_log("Starting to serve");
    let with_path = json!({"server": format!("http://{address}/k8s/clusters/c-1")});
    let kubeconfig = edited_kubeconfig(cluster, &with_path, &json!({}));
    eventually_contains(|| status_with(&site, &kubeconfig, &[]).ok(), "web");
}
