//! Whether a certificate is for a host, by libpq's rules, which are more lenient than the web's.

use std::net::IpAddr;

use openssl::nid::Nid;
use openssl::x509::X509Ref;

/// The common name counts only if no subject alternative name is of the host's kind (DNS name or IP address).
pub fn matches(certificate: &X509Ref, host: &str) -> bool {
    let ip = host.parse::<IpAddr>().ok().map(|ip| match ip {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    });
    let mut has_own_kind = false;
    for name in certificate.subject_alt_names().iter().flatten() {
        let is_address = name.ipaddress().is_some_and(|address| ip.as_deref() == Some(address));
        if is_address || name.dnsname().is_some_and(|pattern| covers(pattern.as_bytes(), host)) {
            return true;
        }
        has_own_kind |= if ip.is_some() { name.ipaddress().is_some() } else { name.dnsname().is_some() };
    }
    let common = certificate.subject_name().entries_by_nid(Nid::COMMONNAME).next();
    !has_own_kind && common.is_some_and(|name| covers(name.data().as_slice(), host))
}

/// Whether a certificate's name matches the host. A leading `*` stands for one label.
fn covers(pattern: &[u8], host: &str) -> bool {
    let domains = pattern.strip_prefix(b"*.").zip(host.split_once('.').filter(|(label, _)| !label.is_empty()));
    pattern.eq_ignore_ascii_case(host.as_bytes())
        || domains.is_some_and(|(wanted, (_, domain))| wanted.eq_ignore_ascii_case(domain.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::covers;

    #[test]
    fn a_wildcard_stands_for_one_label() {
        assert!(covers(b"DB.example.com", "db.Example.com") && covers(b"*.example.com", "db.example.com"));
        for host in ["example.com", ".example.com", "a.db.example.com", "db.example.com.evil"] {
            assert!(!covers(b"*.example.com", host), "{host}");
        }
        assert!(!covers(b"d*.example.com", "db.example.com") && !covers(b"db\0.evil", "db"));
    }
}
