//! Why a connection was rejected, in the InfiniBand specification's words.

use core::fmt;

use crate::verbs::types::error;

/// Each row has a reason's number, its name here and in Linux, and what it says of the peer.
macro_rules! reasons {
    ($($code:literal $name:ident $alias:literal $meaning:literal,)*) => {
        /// Why a peer rejected a connection. It displays as `nobody listens on that port (reason 8)`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        #[doc(alias("ib_cm_rej_reason", "rdma_reject_msg"))]
        pub enum Reason {
            $(
                #[doc = concat!("Reason ", $code, ": ", $meaning, ".")]
                #[doc(alias = $alias)]
                $name,
            )*
            /// A number that has no name here.
            Other(u16),
        }

        impl Reason {
            /// The specification's number for it.
            pub const fn code(self) -> u16 {
                match self {
                    $(Self::$name => $code,)*
                    Self::Other(code) => code,
                }
            }

            const fn meaning(self) -> &'static str {
                match self {
                    $(Self::$name => $meaning,)*
                    Self::Other(_) => "it found fault with the message",
                }
            }
        }

        impl From<u16> for Reason {
            fn from(code: u16) -> Self {
                match code {
                    $($code => Self::$name,)*
                    _ => Self::Other(code),
                }
            }
        }
    };
}

// Left out are those of reliable datagrams, LIDs and alternate paths, which no request of ours has.
reasons! {
    1 NoQpAvailable "IB_CM_REJ_NO_QP" "it has no queue pair to spare",
    3 NoResources "IB_CM_REJ_NO_RESOURCES" "it has no room",
    4 Timeout "IB_CM_REJ_TIMEOUT" "it gave up waiting",
    5 UnsupportedRequest "IB_CM_REJ_UNSUPPORTED" "it does not support such a request",
    6 InvalidCommunicationId "IB_CM_REJ_INVALID_COMM_ID" "it knows no such connection",
    7 InvalidCommunicationInstance "IB_CM_REJ_INVALID_COMM_INSTANCE" "the ids and the queue pair are not of one connection",
    8 InvalidServiceId "IB_CM_REJ_INVALID_SERVICE_ID" "nobody listens on that port",
    9 InvalidTransportType "IB_CM_REJ_INVALID_TRANSPORT_TYPE" "it takes no such type of queue pair",
    10 StaleConnection "IB_CM_REJ_STALE_CONN" "it has an older connection to this queue pair",
    12 InvalidGid "IB_CM_REJ_INVALID_GID" "it refuses the path's addresses",
    14 InvalidServiceLevel "IB_CM_REJ_INVALID_SL" "it refuses the priority",
    15 InvalidTrafficClass "IB_CM_REJ_INVALID_TRAFFIC_CLASS" "it refuses the traffic class",
    16 InvalidHopLimit "IB_CM_REJ_INVALID_HOP_LIMIT" "it refuses the hop limit",
    17 InvalidPacketRate "IB_CM_REJ_INVALID_PACKET_RATE" "it refuses the packet rate",
    24 PortAndCmRedirection "IB_CM_REJ_PORT_CM_REDIRECT" "another connection manager has that service",
    25 PortRedirection "IB_CM_REJ_PORT_REDIRECT" "another of its ports has that service",
    26 InvalidMtu "IB_CM_REJ_INVALID_MTU" "its link has a smaller MTU",
    27 InsufficientResponderResources "IB_CM_REJ_INSUFFICIENT_RESP_RESOURCES" "it needs more READs outstanding than we answer",
    28 ConsumerReject "IB_CM_REJ_CONSUMER_DEFINED" "its listener refused",
    29 InvalidRnrRetryCount "IB_CM_REJ_INVALID_RNR_RETRY" "it refuses the RNR retry count",
    30 DuplicateCommunicationId "IB_CM_REJ_DUPLICATE_LOCAL_COMM_ID" "it has another connection with our id",
    31 UnsupportedClassVersion "IB_CM_REJ_INVALID_CLASS_VERSION" "it speaks another version of the protocol",
    32 InvalidFlowLabel "IB_CM_REJ_INVALID_FLOW_LABEL" "it refuses the flow label",
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (reason {})", self.meaning(), self.code())
    }
}

error!(for Reason);

#[cfg(test)]
mod tests {
    use std::string::ToString;

    use super::*;

    #[test]
    fn every_number_is_kept_and_the_known_ones_have_names() {
        assert!((0..=u16::MAX).all(|code| Reason::from(code).code() == code));
        let named = [
            Reason::InvalidServiceId,
            Reason::ConsumerReject,
            Reason::Other(99),
        ];
        assert_eq!([8, 28, 99].map(Reason::from), named);
        assert_eq!(
            named[0].to_string(),
            "nobody listens on that port (reason 8)"
        );
    }
}
