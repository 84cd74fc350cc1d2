//! A restore as the least careful tool would do it: unpaused, slowly, in any order, without status, and with
//! old owner UIDs or none.

use anyhow::Result;
use keelwright_admission::set_stale_owners_aside;
use keelwright_object::{ApiObject, Object};

use crate::Lab;
use crate::lab::NAMESPACE;
use crate::random::Random;

const LONGEST_GAP_MILLIS: u64 = 8_000;

pub(crate) async fn restore(mut backup: Vec<Object>, into: &Lab, random: &mut Random) -> Result<()> {
    random.shuffle(&mut backup);
    let keeps_owners = random.below(2) == 0;
    for mut object in backup {
        let metadata = object.metadata_mut();
        (metadata.uid, metadata.resource_version, metadata.generation, metadata.creation_timestamp) =
            (None, None, None, None);
        metadata.owner_references.take_if(|_| !keeps_owners);
        object.body.as_object_mut().and_then(|body| body.remove("status"));

        let mut json = serde_json::to_value(&object)?;
        set_stale_owners_aside(&mut json, NAMESPACE, &into.server).await?;
        // A kubeconfig may have been issued again by now, and restore tools leave what exists. That must
        // never happen to a key pair, which is checked with the promises.
        let is_reissued = object.resource.kind == "Secret"
            && into.server.get_now(&object.resource, &object.key()).is_some();
        if !is_reissued {
            into.server.create_now(&object.resource, &json)?;
        }
        tokio::time::sleep(random.millis(LONGEST_GAP_MILLIS)).await;
    }
    Ok(())
}
