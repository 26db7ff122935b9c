//! Any of the replies that may be taken from the thread that serves their request.

use fuser::{ReplyAttr, ReplyData, ReplyEmpty, ReplyEntry, ReplyOpen, ReplyStatx, ReplyWrite};

pub(crate) trait Reply: Sized {
    fn hand_in(self) -> AnyReply;
    fn take_back(reply: AnyReply) -> Option<Self>;
}

macro_rules! replies {
    ($($variant:ident($type:ty)),*) => {
        pub(crate) enum AnyReply {
            $($variant($type)),*
        }

        impl AnyReply {
            pub(super) fn interrupt(self) {
                match self {
                    $(Self::$variant(reply) => reply.error(fuser::Errno::EINTR)),*
                }
            }
        }

        $(impl Reply for $type {
            fn hand_in(self) -> AnyReply {
                AnyReply::$variant(self)
            }

            fn take_back(reply: AnyReply) -> Option<Self> {
                if let AnyReply::$variant(reply) = reply { Some(reply) } else { None }
            }
        })*
    };
}

replies!(
    Attr(ReplyAttr),
    Data(ReplyData),
    Empty(ReplyEmpty),
    Entry(ReplyEntry),
    Open(ReplyOpen),
    Statx(ReplyStatx),
    Write(ReplyWrite)
);
