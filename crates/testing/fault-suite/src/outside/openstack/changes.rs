//! Creating, changing and deleting resources. As in the real services, nothing keeps a name or a mark unique.

use reqwest::Method;
use serde_json::{Value, json};

use super::{Cloud, NOT_FOUND, PROJECT, Record, Refusal, singular};

const IN_USE: Refusal = (409, "It is in use");

impl Cloud {
    pub(super) fn change(&mut self, method: &Method, path: &[&str], mut body: Value) -> Result<(), Refusal> {
        let collection = path.first().ok_or(NOT_FOUND)?.replace('-', "_");
        match (method.as_str(), path) {
            ("POST", ["pools", pool, "members"]) => {
                self.add("members", body["member"].take(), json!(pool)).map(drop)
            }
            ("POST", [_]) => match body[&collection].take() {
                Value::Array(several) => {
                    several.into_iter().try_for_each(|fields| self.create(&collection, fields))
                }
                _ => self.create(&collection, body[singular(&collection)].take()),
            },
            ("PUT", [_, router, "add_router_interface"]) => {
                let interface = json!({ "device_id": router, "device_owner": "network:router_interface" });
                self.add_port_on(&body["subnet_id"], interface, Value::Null).map(drop)
            }
            ("PUT", [_, _, "remove_router_interface"]) => self.delete(&body["port_id"]),
            ("PUT", [_, id, "tags"]) => self.update(&json!(id), &body),
            ("PUT", [_, id]) => self.update(&json!(id), &body[singular(&collection)]),
            ("DELETE", [.., id]) => self.delete(&json!(id)),
            _ => Err(NOT_FOUND),
        }
    }

    fn create(&mut self, collection: &str, mut fields: Value) -> Result<(), Refusal> {
        let host = self.made + 10;
        let parent = match collection {
            "ports" => return self.add_port(fields, Value::Null).map(drop),
            "servers" => return self.add_server(fields),
            "loadbalancers" => return self.add_load_balancer(fields),
            "floatingips" => {
                fields["floating_ip_address"] = format!("203.0.113.{host}").into();
                ""
            }
            "subnets" => "network_id",
            "security_group_rules" => "security_group_id",
            "listeners" => "loadbalancer_id",
            "pools" => "listener_id",
            "healthmonitors" => "pool_id",
            _ => "",
        };
        let parent = fields[parent].clone();
        self.add(collection, fields, parent).map(drop)
    }

    /// Returns the ID.
    fn add(&mut self, collection: &str, mut fields: Value, parent: Value) -> Result<Value, Refusal> {
        if !parent.is_null() {
            self.find(&parent)?;
        }
        self.made += 1;
        let id = json!(format!("{}-{}", singular(collection), self.made));
        (fields["id"], fields["project_id"]) = (id.clone(), PROJECT.into());
        self.records.push(Record::new(collection, fields, parent));
        Ok(id)
    }

    fn add_port(&mut self, mut fields: Value, parent: Value) -> Result<Value, Refusal> {
        let subnet =
            self.of("subnets").find(|subnet| subnet.parent == fields["network_id"]).ok_or(NOT_FOUND)?;
        let address = format!("10.6.0.{}", self.made + 10);
        fields["fixed_ips"] = json!([{ "subnet_id": subnet.fields["id"], "ip_address": address }]);
        self.add("ports", fields, parent)
    }

    fn add_port_on(&mut self, subnet: &Value, mut fields: Value, parent: Value) -> Result<Value, Refusal> {
        fields["network_id"] = self.find(subnet)?.parent.clone();
        self.add_port(fields, parent)
    }

    fn add_load_balancer(&mut self, fields: Value) -> Result<(), Refusal> {
        let subnet = fields["vip_subnet_id"].clone();
        let id = self.add("loadbalancers", fields, Value::Null)?;
        let port = self.add_port_on(&subnet, json!({ "device_owner": "Octavia" }), id.clone())?;
        let address = self.find(&port)?.fields["fixed_ips"][0]["ip_address"].clone();
        self.update(&id, &json!({ "vip_port_id": port, "vip_address": address }))
    }

    fn add_server(&mut self, fields: Value) -> Result<(), Refusal> {
        let items = |list: &str| fields[list].as_array().cloned().unwrap_or_default();
        let (networks, disks) = (items("networks"), items("block_device_mapping_v2"));
        let id = self.add("servers", fields, Value::Null)?;
        for network in networks {
            self.update(&network["port"], &json!({ "device_id": id, "device_owner": "compute:nova" }))?;
        }
        for volume in disks.iter().filter(|disk| disk["source_type"] == "volume") {
            self.find(&volume["uuid"])?.parent = id.clone();
        }
        Ok(())
    }

    fn update(&mut self, id: &Value, fields: &Value) -> Result<(), Refusal> {
        json_patch::merge(&mut self.find(id)?.fields, fields);
        Ok(())
    }

    fn delete(&mut self, id: &Value) -> Result<(), Refusal> {
        let needs_it = |port: &Record| {
            let Record { fields, .. } = port;
            fields["network_id"] == *id
                || fields["fixed_ips"][0]["subnet_id"] == *id
                || (fields["device_id"] == *id && fields["device_owner"] == "network:router_interface")
                || fields["security_groups"].as_array().is_some_and(|groups| groups.contains(id))
        };
        let record = self.find(id)?;
        if (record.collection == "volumes" && !record.parent.is_null()) || self.of("ports").any(needs_it) {
            return Err(IN_USE);
        }
        self.remove(id);
        Ok(())
    }

    /// With its children. What was attached to it comes free.
    fn remove(&mut self, id: &Value) {
        self.records.retain(|record| record.fields["id"] != *id);
        for Record { fields, .. } in &mut self.records {
            if fields["port_id"] == *id || fields["device_id"] == *id {
                json_patch::merge(
                    fields,
                    &json!({ "port_id": null, "device_id": null, "device_owner": null }),
                );
            }
        }
        while let Some(child) = self.records.iter().find(|record| record.parent == *id) {
            self.remove(&child.fields["id"].clone());
        }
    }

    fn find(&mut self, id: &Value) -> Result<&mut Record, Refusal> {
        self.records.iter_mut().find(|record| record.fields["id"] == *id).ok_or(NOT_FOUND)
    }
}
