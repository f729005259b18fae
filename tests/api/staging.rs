//! Staging pools and their registrars.
