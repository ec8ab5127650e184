//! A request's body, read no further than its sender has earned.

use std::future::poll_fn;
use std::pin::Pin;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;

use crate::error::{Error, Result};

const PATIENCE: Duration = Duration::from_secs(20);

pub(super) struct Reader {
    body: Body,
    held: Vec<u8>,
}

async fn in_time<T>(bytes: usize, reading: impl Future<Output = Result<T>>) -> Result<T> {
    let patience = PATIENCE + palisade_pack::protocol::time_to_send(bytes);
    tokio::time::timeout(patience, reading)
        .await
        .map_err(|_| Error::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly"))?
}

impl Reader {
    /// Refuses at once a body that says that it is longer than `most`.
    pub(super) fn new(body: Body, most: usize) -> Result<Self> {
        match body.size_hint().lower() > most as u64 {
            true => Err(Error::too_large("the body", most)),
            false => Ok(Self { body, held: Vec::new() }),
        }
    }

    /// Says whether there was more.
    async fn read_on(&mut self) -> Result<bool> {
        let Some(frame) = poll_fn(|context| Pin::new(&mut self.body).poll_frame(context)).await
        else {
            return Ok(false);
        };
        self.held.extend(frame.map_err(Error::invalid)?.data_ref().map_or(&[][..], |it| it));
        Ok(true)
    }

    pub(super) async fn first_line(&mut self, most: usize) -> Result<Vec<u8>> {
        in_time(0, async {
            let mut searched = 0;
            loop {
                let end = self.held[searched..]
                    .iter()
                    .position(|it| *it == b'\n')
                    .map(|it| searched + it + 1);
                searched = self.held.len();
                if end.unwrap_or(searched) > most {
                    return Err(Error::too_large("the body's first line", most));
                } else if end.is_some() || !self.read_on().await? {
                    let rest = self.held.split_off(end.unwrap_or(searched));
                    return Ok(std::mem::replace(&mut self.held, rest));
                }
            }
        })
        .await
    }

    pub(super) async fn rest(mut self, most: usize) -> Result<Vec<u8>> {
        in_time(most, async {
            while self.held.len() <= most {
                if !self.read_on().await? {
                    return Ok(self.held);
                }
            }
            Err(Error::too_large("the body", most))
        })
        .await
    }
}
