//! What a planner needs to know and no cache holds: a dry run, etcd's members, a cloud's resources.
//!
//! A planner [asks](crate::Plan::ask), and gets `None` at first. The engine then drops that plan, makes the calls, and
//! plans again with the same observation and the answers. An answer lasts for one reconcile, so it is never older than
//! the observation or than the object's last step.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::sync::Arc;

use futures::future::{BoxFuture, try_join_all};
use futures::{FutureExt, TryFutureExt};

use crate::endpoint::Endpoints;
use crate::{Caller, Endpoint, Error, View};

/// A call that changes nothing. Its text is an imperative phrase with no secret in it, such as "read the server".
pub trait Question: Display + Send + Sync + 'static {
    type Answer: Send + Sync + 'static;

    /// `None` if a cache answers it.
    fn endpoint(&self) -> Option<Endpoint>;

    /// Within a reconcile, questions of one type with the same key have the same answer.
    fn key(&self) -> String {
        self.to_string()
    }

    /// An error fails the reconcile. A failure that the planner must deal with belongs in the answer.
    fn call(&self, caller: &Caller<'_>) -> impl Future<Output = Result<Self::Answer, Error>> + Send;
}

type Id = (TypeId, String);
type AnyAnswer = Arc<dyn Any + Send + Sync>;

/// The answers that a reconcile has so far.
#[derive(Clone, Debug, Default)]
pub struct Answers(BTreeMap<Id, AnyAnswer>);

/// The questions that a plan lacks answers to.
#[derive(Default)]
pub struct Questions(BTreeMap<Id, Box<dyn AnyQuestion>>);

impl Questions {
    /// The answer if it is known. Otherwise the question is added.
    pub fn ask<'a, Q: Question>(&mut self, question: Q, answers: &'a Answers) -> Option<&'a Q::Answer> {
        let id = (TypeId::of::<Q>(), question.key());
        let answer = answers.0.get(&id).and_then(|answer| answer.downcast_ref());
        if answer.is_none() {
            self.0.insert(id, Box::new(question));
        }
        answer
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Makes all the calls at once.
    pub(crate) async fn answer(
        self,
        view: &View,
        endpoints: &Endpoints,
        answers: &mut Answers,
    ) -> Result<(), Error> {
        let caller = &Caller::new(view);
        let calls = self.0.into_iter().map(|(id, question)| async move {
            let answer = match question.endpoint() {
                Some(endpoint) => {
                    view.release_permit();
                    endpoints.call(&endpoint, &question.to_string(), question.call(caller)).await
                }
                None => question.call(caller).await,
            };
            Ok::<_, Error>((id, answer?))
        });
        answers.0.extend(try_join_all(calls).await?);
        Ok(())
    }
}

impl fmt::Debug for Questions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.values().map(ToString::to_string)).finish()
    }
}

trait AnyQuestion: Display + Send + Sync {
    fn endpoint(&self) -> Option<Endpoint>;
    fn call<'a>(&'a self, caller: &'a Caller<'a>) -> BoxFuture<'a, Result<AnyAnswer, Error>>;
}

impl<Q: Question> AnyQuestion for Q {
    fn endpoint(&self) -> Option<Endpoint> {
        Question::endpoint(self)
    }

    fn call<'a>(&'a self, caller: &'a Caller<'a>) -> BoxFuture<'a, Result<AnyAnswer, Error>> {
        Question::call(self, caller).map_ok(|answer| Arc::new(answer) as AnyAnswer).boxed()
    }
}
