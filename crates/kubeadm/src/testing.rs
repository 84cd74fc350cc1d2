pub(crate) fn parse<T: serde::de::DeserializeOwned>(yaml: &str) -> T {
    serde_json::from_value(keelwright_manifest::yaml::parse(yaml).unwrap()).unwrap()
}
